//! Models on the Hugging Face Hub, kept in the cache that Python's `huggingface_hub` uses.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hf_hub::api::RepoInfo;
use hf_hub::api::sync::{Api, ApiBuilder, ApiError, ApiRepo};
use hf_hub::{Cache, Repo, RepoType};

use super::checkpoint::files_in;
use crate::console;

/// How long to wait for the Hub's word on a revision before turning to the cache.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct HubModel {
    id: String,
    revision: String,
    /// The model's folder in the cache.
    folder: PathBuf,
    /// The client, or why only the cache is used.
    api: Result<Api, String>,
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
        let cache = cache_folder()?;
        let folder = cache.join(format!("models--{}", id.replace('/', "--")));
        let is_beside_a_folder = Path::new(id).parent().is_some_and(Path::is_dir);
        ensure!(
            source.contains('@') || folder.is_dir() || !is_beside_a_folder,
            "{not_found} (for the Hugging Face model of that name, write {id}@main)"
        );
        let is_commit = revision.len() == 40 && revision.bytes().all(|c| c.is_ascii_hexdigit());
        let cached_commit = fs::read_to_string(folder.join("refs").join(revision)).ok();
        let mut commit = if is_commit { Some(revision.to_owned()) } else { cached_commit };
        let (id, revision) = (id.to_owned(), revision.to_owned());
        let (api, listing) = (client(cache), None);
        let mut model = Self { id, revision, folder, api, listing, commit: OnceLock::new() };

        match model.look_up() {
            Some(Ok(info)) => {
                model.listing =
                    Some(info.siblings.into_iter().map(|file| file.rfilename).collect());
                commit = Some(info.sha);
            }
            Some(Err(ureq::Error::Transport(cause))) => {
                let reason = format!("the Hugging Face Hub cannot be reached ({cause})");
                if commit.is_some() {
                    console::note(format_args!("note: using the cached {source}: {reason}"));
                }
                model.api = Err(reason);
            }
            // Some mirrors serve files but not listings.
            Some(Err(ureq::Error::Status(..))) | None => {}
        }
        if let Some(commit) = commit.as_deref().map(str::trim).filter(|commit| is_name(commit)) {
            model.commit = commit.to_owned().into();
        }
        Ok(model)
    }

    pub fn commit(&self) -> Option<&str> {
        self.commit.get().map(String::as_str)
    }

    /// The files that the Hub lists, or else those in the cache.
    pub fn files(&self) -> Vec<String> {
        self.listing.clone().or_else(|| files_in(&self.snapshot()?).ok()).unwrap_or_default()
    }

    /// The file's path in the cache, after a download if need be. `None` if it is not to be had.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        if let Some(path) = self.cached(file) {
            return Ok(Some(path));
        }
        if self.listing.as_ref().is_some_and(|files| !files.iter().any(|listed| listed == file)) {
            return Ok(None);
        }
        let download = || {
            let Some(path) = self.download(&self.revision, file)? else { return Ok(None) };
            let snapshot = path.ancestors().nth(Path::new(file).components().count());
            let landed_in = snapshot.and_then(Path::file_name).unwrap_or_default();
            let commit = self.commit.get_or_init(|| landed_in.to_string_lossy().into_owned());
            // The branch may have moved since the other shards were fetched.
            if landed_in == commit.as_str() { Ok(Some(path)) } else { self.download(commit, file) }
        };
        download().with_context(|| format!("cannot download {file} of {}", self.id))
    }

    /// Why `fetch` did not find something.
    pub fn explain_absent(&self, what: &str) -> String {
        let (id, revision) = (&self.id, &self.revision);
        match &self.api {
            Err(reason) => format!(
                "{id} is not a local file or folder, {} does not hold {what} at revision \
                 {revision}, and {reason}",
                self.folder.display()
            ),
            Ok(_) if self.commit().is_some() => format!("{id}@{revision} lacks {what}"),
            Ok(_) => format!(
                "{id} is not a local file or folder, and the Hugging Face Hub offers no model of \
                 that name at revision {revision}; if it is private or gated, set HF_TOKEN"
            ),
        }
    }

    fn snapshot(&self) -> Option<PathBuf> {
        Some(self.folder.join("snapshots").join(self.commit()?))
    }

    fn cached(&self, file: &str) -> Option<PathBuf> {
        Some(self.snapshot()?.join(file)).filter(|path| path.exists())
    }

    fn repo(&self, revision: &str) -> Option<ApiRepo> {
        let repo = Repo::with_revision(self.id.clone(), RepoType::Model, revision.to_owned());
        Some(self.api.as_ref().ok()?.repo(repo))
    }

    fn look_up(&self) -> Option<Result<RepoInfo, ureq::Error>> {
        match self.repo(&self.revision)?.info_request().timeout(LOOKUP_TIMEOUT).call() {
            Ok(response) => serde_json::from_reader(response.into_reader()).ok().map(Ok),
            Err(error) => Some(Err(error)),
        }
    }

    fn download(&self, revision: &str, file: &str) -> Result<Option<PathBuf>> {
        let Some(repo) = self.repo(revision) else { return Ok(None) };
        loop {
            let error = match repo.download(file) {
                Ok(path) => {
                    console::note(format_args!("downloaded {file} of {}", self.id));
                    return Ok(Some(path));
                }
                Err(error) => error,
            };
            match (status_of(&error), error) {
                // Another process, such as another shard of the sweep, is fetching this file.
                (_, ApiError::LockAcquisition(_)) => {
                    if let Some(path) = self.cached(file) {
                        return Ok(Some(path));
                    }
                }
                (Some(401 | 403), _) if self.listing.is_some() => {
                    bail!("access is refused; accept the model's terms and set HF_TOKEN")
                }
                // The Hub answers 401 for a model that does not exist.
                (Some(401 | 403 | 404), _) => return Ok(None),
                (_, ApiError::IoError(cause)) => return Err(cause.into()),
                (_, other) => bail!("{other}"),
            }
        }
    }
}

fn status_of(error: &ApiError) -> Option<u16> {
    let ApiError::RequestError(error) = error else { return None };
    if let ureq::Error::Status(status, _) = **error { Some(status) } else { None }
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

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn path_variable(name: &str) -> Option<PathBuf> {
    let value = variable(name)?;
    match value.strip_prefix("~/") {
        Some(rest) => Some(std::env::home_dir()?.join(rest)),
        None => Some(value.into()),
    }
}

fn home_folder() -> Option<PathBuf> {
    let caches =
        path_variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path_variable("HF_HOME").or_else(|| Some(caches?.join("huggingface")))
}

fn cache_folder() -> Result<PathBuf> {
    let chosen = path_variable("HF_HUB_CACHE").or_else(|| path_variable("HUGGINGFACE_HUB_CACHE"));
    let folder = chosen.or_else(|| Some(home_folder()?.join("hub")));
    Ok(std::path::absolute(folder.context("there is no home folder; set HF_HOME")?)?)
}

fn client(cache: PathBuf) -> Result<Api, String> {
    let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    if variable("HF_HUB_OFFLINE").is_some_and(is_on) {
        return Err("HF_HUB_OFFLINE forbids a download".into());
    }
    let token_file = path_variable("HF_TOKEN_PATH").or_else(|| Some(home_folder()?.join("token")));
    let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(token_file?).ok());
    let token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
    let mut builder = ApiBuilder::from_cache(Cache::new(cache)).with_token(token);
    if let Some(endpoint) = variable("HF_ENDPOINT") {
        builder = builder.with_endpoint(endpoint.trim_end_matches('/').to_owned());
    }
    builder.build().map_err(|error| error.to_string())
}
