//! Models on the Hugging Face Hub, kept in the cache that Python's `huggingface_hub` uses.

mod client;
mod settings;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};

use self::client::{Answer, Client, Outage, Remote};
use super::keys::files_in;
use crate::output;

pub struct HubModel {
    id: String,
    revision: String,
    /// The model's folder in the cache.
    folder: PathBuf,
    pub client: Client,
    /// Why only the cache is used, once that is so.
    cache_only: OnceLock<String>,
    /// The revision's files, if the Hub listed them.
    listing: Option<Vec<String>>,
    /// Fixed once known, so that all shards come from one commit.
    commit: OnceLock<String>,
}

impl HubModel {
    /// For a `source` that does not exist on disk.
    pub fn open(source: &str) -> Result<Self> {
        let (id, revision) = source.split_once('@').unwrap_or((source, "main"));
        let not_found = format!("{source}: no such file or folder");
        ensure!(is_model_id(id), "{not_found} (a Hugging Face id has the form owner/name)");
        ensure!(revision.split('/').all(is_name), "{source}: {revision:?} is not a revision");
        let folder = settings::cache_folder()?.join(format!("models--{}", id.replace('/', "--")));
        let is_beside_a_folder = Path::new(id).parent().is_some_and(Path::is_dir);
        ensure!(
            source.contains('@') || folder.is_dir() || !is_beside_a_folder,
            "{not_found} (for the Hugging Face model of that name, write {id}@main)"
        );
        let is_commit = revision.len() == 40 && revision.bytes().all(|c| c.is_ascii_hexdigit());
        let cached_commit = fs::read_to_string(folder.join("refs").join(revision)).ok();
        let mut commit = if is_commit { Some(revision.to_owned()) } else { cached_commit };

        let (client, cache_only) = (Client::from_environment(id)?, OnceLock::new());
        let mut listed = Ok(None);
        if settings::is_offline() {
            cache_only.get_or_init(|| "HF_HUB_OFFLINE forbids a download".to_owned());
        } else {
            listed = client.list(revision);
        }
        // Some mirrors serve files but not listings.
        let mut listing = None;
        if let Ok(Some((listed_commit, files))) = &listed {
            (commit, listing) = (Some(listed_commit.clone()), Some(files.clone()));
        }
        let commit = commit.map(|commit| commit.trim().to_owned()).filter(|commit| is_name(commit));
        let commit = commit.map_or_else(OnceLock::new, OnceLock::from);
        let (id, revision) = (id.into(), revision.into());
        let model = Self { id, revision, folder, client, cache_only, listing, commit };
        match listed {
            // The Hub rations listings and files apart, so the files are still worth asking for.
            Err(Outage::Busy(_)) if !model.snapshot().is_some_and(|folder| folder.is_dir()) => {}
            Err(outage) => model.turn_to_cache(&outage),
            Ok(_) => {}
        }
        Ok(model)
    }

    pub fn commit(&self) -> Option<&str> {
        self.commit.get().map(String::as_str)
    }

    /// The files that the Hub lists. Without a listing, they are those in the cache and the first of
    /// `guesses` that is to be had.
    pub fn files(&self, guesses: &[&str]) -> Result<Vec<String>> {
        if let Some(listing) = &self.listing {
            return Ok(listing.clone());
        }
        for &file in guesses {
            if self.cached(file).is_some() || self.remote(file)?.is_some() {
                return Ok(vec![file.into()]);
            }
        }
        Ok(self.snapshot().and_then(|folder| files_in(&folder).ok()).unwrap_or_default())
    }

    /// The file's path in the cache, after a download if need be. `None` if it is not to be had.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        if let Some(remote) = self.remote(file)? {
            self.download(&remote, file)
                .with_context(|| format!("cannot download {file} of {}", self.id))?;
        }
        // A cache that cannot be written to still serves.
        Ok(self.cached(file).inspect(|_| drop(self.record_commit())))
    }

    /// Where the Hub has a file that the cache lacks.
    pub fn remote(&self, file: &str) -> Result<Option<Remote>> {
        let is_unlisted =
            self.listing.as_ref().is_some_and(|files| !files.iter().any(|one| one == file));
        if is_unlisted || self.cache_only.get().is_some() || self.cached(file).is_some() {
            return Ok(None);
        }
        match self.locate(file) {
            // Without a listing the name was only a guess, and the cache may hold the right one.
            Err(error) if self.listing.is_none() && error.is::<Outage>() => {
                self.turn_to_cache(&error);
                Ok(None)
            }
            found => found.with_context(|| format!("cannot download {file} of {}", self.id)),
        }
    }

    /// Why `fetch` did not find something.
    pub fn explain_absent(&self, what: &str) -> String {
        let (id, revision) = (&self.id, &self.revision);
        match self.cache_only.get() {
            Some(reason) => format!(
                "{id} is not a local file or folder, {} does not hold {what} at revision \
                 {revision}, and {reason}",
                self.folder.display()
            ),
            None if self.commit().is_some() => format!("{id}@{revision} lacks {what}"),
            None => format!(
                "{id} is not a local file or folder, and the Hugging Face Hub offers no model of \
                 that name at revision {revision}; if it is private or gated, set HF_TOKEN"
            ),
        }
    }

    fn turn_to_cache(&self, outage: &impl std::fmt::Display) {
        if self.cache_only.set(outage.to_string()).is_ok() && self.commit().is_some() {
            log::info!("note: using the cached {}: {outage}", self.id);
        }
    }

    fn snapshot(&self) -> Option<PathBuf> {
        Some(self.folder.join("snapshots").join(self.commit()?))
    }

    fn cached(&self, file: &str) -> Option<PathBuf> {
        self.snapshot().map(|snapshot| snapshot.join(file)).filter(|path| path.exists())
    }

    /// Notes where the revision points, for use offline.
    fn record_commit(&self) -> Result<()> {
        let (path, commit) = (self.folder.join("refs").join(&self.revision), self.commit());
        match commit.filter(|&commit| commit != self.revision) {
            Some(commit) if fs::read_to_string(&path).ok().as_deref() != Some(commit) => {
                output::unguarded(|| output::write_atomically(&path, commit.as_bytes()))
            }
            _ => Ok(()),
        }
    }

    fn locate(&self, file: &str) -> Result<Option<Remote>> {
        let client = &self.client;
        let mut answer = client.locate(&self.revision, file)?;
        // The branch may have moved since the other shards were fetched.
        if let (Answer::Found(remote), Some(commit)) = (&answer, self.commit())
            && remote.commit != commit
        {
            answer = client.locate(commit, file)?;
        }
        let remote = match answer {
            Answer::Found(remote) => remote,
            Answer::Refused if self.listing.is_some() => {
                bail!("access is refused; accept the model's terms and set HF_TOKEN")
            }
            // The Hub also refuses a model that does not exist.
            Answer::Refused | Answer::Absent => return Ok(None),
        };
        ensure!(is_name(&remote.commit) && is_name(&remote.etag), "the Hub's answer is malformed");
        self.commit.get_or_init(|| remote.commit.clone());
        Ok(Some(remote))
    }

    fn download(&self, remote: &Remote, file: &str) -> Result<()> {
        self.store_blob(remote, file)?;
        let link = self.snapshot().context("its commit is unknown")?.join(file);
        link.parent().map(fs::create_dir_all).transpose()?;
        let up = "../".repeat(Path::new(file).components().count() + 1);
        if link.is_symlink() && !link.exists() {
            fs::remove_file(&link)?;
        }
        match std::os::unix::fs::symlink(format!("{up}blobs/{}", remote.etag), &link) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Holds the lock that Python takes, so that the shards of a sweep share one download.
    fn store_blob(&self, remote: &Remote, file: &str) -> Result<()> {
        let blobs = self.folder.join("blobs");
        let locks =
            self.folder.with_file_name(".locks").join(self.folder.file_name().unwrap_or_default());
        for folder in [&blobs, &locks] {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
        }
        let lock = File::create(locks.join(format!("{}.lock", remote.etag)))?;
        lock.lock()?;
        let blob = blobs.join(&remote.etag);
        if !blob.exists() {
            let size = remote.bytes.map(|bytes| format!(" ({:.1} MB)", bytes as f64 / 1e6));
            log::info!("downloading {file} of {}{}", self.id, size.unwrap_or_default());
            let partial = blobs.join(format!("{}.incomplete", remote.etag));
            self.client.download(remote, &partial)?;
            fs::rename(partial, blob)?;
        }
        Ok(())
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_model_id(id: &str) -> bool {
    let names_a_file =
        [".safetensors", ".pt", ".pth", ".bin", ".json"].iter().any(|ending| id.ends_with(ending));
    !names_a_file && id.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}
