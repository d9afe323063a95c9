//! The environment variables of Python's `huggingface_hub`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use url::Url;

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

pub fn cache_folder() -> Result<PathBuf> {
    let chosen = path_variable("HF_HUB_CACHE").or_else(|| path_variable("HUGGINGFACE_HUB_CACHE"));
    let folder = chosen.or_else(|| Some(home_folder()?.join("hub")));
    Ok(std::path::absolute(folder.context("there is no home folder; set HF_HOME")?)?)
}

pub fn is_offline() -> bool {
    let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    variable("HF_HUB_OFFLINE").is_some_and(is_on)
}

pub fn token() -> Option<String> {
    let file = path_variable("HF_TOKEN_PATH").or_else(|| Some(home_folder()?.join("token")));
    let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(file?).ok())?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

pub fn endpoint() -> Result<Url> {
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let url = Url::parse(&endpoint).ok().filter(Url::has_host);
    url.with_context(|| format!("HF_ENDPOINT is {endpoint:?}, which is not a URL"))
}

/// ureq takes a proxy from the environment, but not the hosts that are exempt from it.
pub fn may_use_proxy(endpoint: &Url) -> bool {
    let host = endpoint.host_str().unwrap_or_default();
    let exempt = variable("no_proxy").or_else(|| variable("NO_PROXY")).unwrap_or_default();
    let mut domains = exempt.split(',').map(|domain| domain.trim().trim_start_matches('.'));
    !domains.any(|domain| domain == "*" || host == domain || host.ends_with(&format!(".{domain}")))
}
