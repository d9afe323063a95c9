//! The one place that decides where output goes. It follows links, adds to streams, and replaces a
//! file in one step, so that a crash or a full disk leaves the old contents whole.

mod guard;
mod lock;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

pub use guard::{Guard, check_unused, claim, keep_if, reading, takes_stdout, unguarded};

/// Linux follows no more links than this.
const MAX_LINKS: usize = 40;

/// Makes the folder and proves that `path` can be replaced, before any work is done for it.
pub fn check_writable(path: &Path) -> Result<()> {
    let check = || match Target::of(path)? {
        Target::File(file) => temporary_beside(&file).map(drop),
        Target::Stream(_) => Ok(()),
    };
    check().with_context(|| cannot_write(path))?;
    // This comes second, since a path with `..` may lead to an input only once its folder exists.
    check_unused(path)
}

pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically_with(path, |file| Ok(file.write_all(bytes)?))
}

/// Fills a temporary file beside `path`, then renames it into place. A stream is added to instead.
pub fn write_atomically_with(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let _claim = guard::claim_briefly(path)?;
    let fill_buffered = |file: &File| {
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        fill(&mut writer)?;
        anyhow::Ok(writer.flush()?)
    };
    let write = || match Target::of(path)? {
        Target::Stream(stream) => fill_buffered(&open_stream(&stream)?),
        Target::File(file) => {
            let temporary = temporary_beside(&file)?;
            fill_buffered(temporary.as_file())?;
            temporary.as_file().sync_all()?;
            temporary.persist(&file).map_err(|error| error.error)?;
            Ok(())
        }
    };
    write().with_context(|| cannot_write(path))
}

/// Whether `path` is a device, a pipe or an open descriptor, which a rename would destroy.
pub fn is_stream(path: &Path) -> bool {
    matches!(Target::of(path), Ok(Target::Stream(_)))
}

/// What a path leads to once its links are followed.
#[derive(PartialEq)]
enum Target {
    /// The file need not exist yet.
    File(PathBuf),
    Stream(PathBuf),
}

impl Target {
    fn of(path: &Path) -> Result<Self> {
        let mut path = std::path::absolute(path)?;
        for _ in 0..=MAX_LINKS {
            let names_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
            let parts = path.parent().zip(path.file_name()).filter(|_| !names_folder);
            let (folder, name) = parts.context("it is a folder; give a file's name")?;
            let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
            path = folder.join(name);
            // A descriptor is a stream even if the shell has pointed it at a file.
            if folder.starts_with("/proc") && folder.ends_with("fd") {
                ensure!(path.exists(), "that descriptor is not open");
                return Ok(Self::Stream(path));
            }
            match fs::read_link(&path) {
                Ok(next) => path = folder.join(next),
                Err(_) if path.exists() && !path.is_file() => return Ok(Self::Stream(path)),
                Err(_) => return Ok(Self::File(path)),
            }
        }
        bail!("its links form a loop")
    }
}

/// Our own stdout and stderr are shared rather than reopened, which keeps the shell's place in them.
fn open_stream(stream: &Path) -> io::Result<File> {
    let descriptors = fs::canonicalize("/proc/self/fd").unwrap_or_default();
    match stream.strip_prefix(descriptors).ok().and_then(Path::to_str) {
        Some("1") => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
        Some("2") => Ok(io::stderr().as_fd().try_clone_to_owned()?.into()),
        _ => File::options().append(true).open(stream),
    }
}

fn temporary_beside(file: &Path) -> Result<NamedTempFile> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    // The umask then decides who may read it, as for any other new file.
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    Ok(tempfile::Builder::new()
        .prefix(".gr00t-bench")
        .permissions(permissions)
        .tempfile_in(folder)?)
}

/// The device and inode, which every name of a file shares.
fn identity(metadata: io::Result<fs::Metadata>) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    metadata.ok().map(|file| (file.dev(), file.ino()))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
