//! A safetensors file's header on the Hub, read by range requests.

use anyhow::{Result, bail};

use super::HubModel;
use super::client::Answer;
use crate::tensor::files::headers::NamedShapes;
use crate::tensor::files::{TensorFile, safetensors};

impl HubModel {
    /// The name and shape of each tensor in `file`, or `None` if the model has no such file.
    pub fn tensor_shapes(&self, file: &str) -> Result<Option<NamedShapes>> {
        if let Some(path) =
            self.snapshot().map(|folder| folder.join(file)).filter(|path| path.exists())
        {
            let cached = TensorFile::open(&path)?;
            let shape = |name: String| cached.shape(&name).map(|shape| (name, shape));
            return cached.names().into_iter().map(shape).collect::<Result<_>>().map(Some);
        }
        if self.cache_only.get().is_some() {
            return Ok(None);
        }
        match self.client.locate(self.commit().unwrap_or(&self.revision), file)? {
            Answer::Found(remote) => {
                safetensors::shapes(&mut |start, bytes| self.client.range(&remote, start, bytes))
                    .map(Some)
            }
            Answer::Refused if self.listing.is_some() => bail!("access is refused; set HF_TOKEN"),
            Answer::Refused | Answer::Absent => Ok(None),
        }
    }
}
