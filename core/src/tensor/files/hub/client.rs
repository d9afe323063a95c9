//! The requests that the Hub and its mirrors answer: list a revision, locate a file, and fetch it.
//!
//! They are made as Python's client makes them. The `hf-hub` crate can read no part of a file, and
//! would break what the manual shows. Its 0.4 and 0.5 send the token to whatever host a download is
//! redirected to, and fail the second of two runs after 5 s of one shared download. Its 1.0 starts a
//! broken download again, and brings 119 more crates.

use std::fs::OpenOptions;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use ureq::{Agent, Error, RedirectAuthHeaders, Request, Response};
use url::Url;

use super::settings;

/// How long to wait for a listing before turning to the cache.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// A mirror may fetch a whole file before it sends the first byte.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_REDIRECTS: u32 = 5;
/// The seconds before each retry, where a busy Hub does not say how long to wait.
const RETRY_WAITS: [u64; 3] = [1, 2, 4];
/// A Hub that asks for a longer wait than this many seconds is not asked again.
const MAX_RETRY_WAIT: u64 = 30;

/// The Hub gave no usable answer, so only the cache can serve.
#[derive(Debug, thiserror::Error)]
pub enum Outage {
    #[error("the Hugging Face Hub cannot be reached ({0})")]
    Unreachable(String),
    #[error("the Hugging Face Hub is busy (status {0}); try again later")]
    Busy(u16),
}

pub struct Client {
    endpoint: Url,
    model: String,
    token: Option<String>,
    with_redirects: Agent,
    /// The commit and the ETag are in the Hub's own answer, not in that of the store it points to.
    without_redirects: Agent,
}

pub struct Remote {
    pub commit: String,
    pub etag: String,
    pub bytes: Option<u64>,
    url: Url,
}

pub enum Answer {
    Found(Remote),
    Absent,
    Refused,
}

impl Client {
    pub fn from_environment(model: &str) -> Result<Self> {
        let endpoint = settings::endpoint()?;
        let agent = |redirects| {
            ureq::builder()
                .user_agent(concat!("gr00t-bench/", env!("CARGO_PKG_VERSION")))
                .try_proxy_from_env(settings::may_use_proxy(&endpoint))
                .timeout_connect(LIST_TIMEOUT)
                .timeout_read(READ_TIMEOUT)
                .redirects(redirects)
                .redirect_auth_headers(RedirectAuthHeaders::SameHost)
                .build()
        };
        let (with_redirects, without_redirects) = (agent(MAX_REDIRECTS), agent(0));
        let (model, token) = (model.into(), settings::token());
        Ok(Self { endpoint, model, token, with_redirects, without_redirects })
    }

    /// The slashes of `revision` are escaped, as the Hub takes it for one segment.
    fn url<'a>(
        &self,
        path: &'a str,
        revision: &'a str,
        rest: impl IntoIterator<Item = &'a str>,
    ) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/')).push(revision).extend(rest);
        }
        url
    }

    fn request(&self, agent: &Agent, method: &str, url: &Url) -> Request {
        let request = agent.request_url(method, url).set("Accept-Encoding", "identity");
        match &self.token {
            Some(token) => request.set("Authorization", &format!("Bearer {token}")),
            None => request,
        }
    }

    /// The revision's commit and files. `None` if the server answers, but not with those.
    pub fn list(&self, revision: &str) -> Result<Option<(String, Vec<String>)>, Outage> {
        let url = self.url(&format!("api/models/{}/revision", self.model), revision, None);
        let response =
            call(&self.request(&self.with_redirects, "GET", &url).timeout(LIST_TIMEOUT))?;
        let info: Value =
            serde_json::from_str(&response.into_string().unwrap_or_default()).unwrap_or_default();
        let name = |file: &Value| file["rfilename"].as_str().map(String::from);
        let files =
            info["siblings"].as_array().map(|files| files.iter().filter_map(name).collect());
        Ok(info["sha"].as_str().map(String::from).zip(files))
    }

    pub fn locate(&self, revision: &str, file: &str) -> Result<Answer> {
        let mut url = self.url(&format!("{}/resolve", self.model), revision, file.split('/'));
        let mut method = "HEAD";
        for _ in 0..=MAX_REDIRECTS {
            let response = call(&self.request(&self.without_redirects, method, &url))?;
            match response.status() {
                404 => return Ok(Answer::Absent),
                401 | 403 => return Ok(Answer::Refused),
                405 | 501 if method == "HEAD" => {
                    method = "GET";
                    continue;
                }
                status => ensure!(status < 400, "{url} gave status {status}"),
            }
            // A model that was renamed, or a small file that the Hub serves itself.
            let path = response.header("Location").filter(|target| target.starts_with('/'));
            let moved = path.map(|path| url.join(path)).transpose()?;
            if let Some(moved) = moved.filter(|moved| moved.origin() == url.origin()) {
                url = moved;
                continue;
            }
            let header =
                |name| response.header(name).with_context(|| format!("{url} sent no {name}"));
            let etag = header("X-Linked-ETag").or_else(|_| header("ETag"))?;
            let own_length = response.header("Content-Length").filter(|_| response.status() == 200);
            return Ok(Answer::Found(Remote {
                commit: header("X-Repo-Commit")?.into(),
                etag: etag.trim_start_matches("W/").replace('"', ""),
                bytes: response
                    .header("X-Linked-Size")
                    .or(own_length)
                    .and_then(|size| size.parse().ok()),
                url,
            }));
        }
        bail!("{url} redirects too often")
    }

    /// Reads `bytes` bytes from `start`. A mirror that ignores the range is read only that far.
    pub fn range(&self, remote: &Remote, start: u64, bytes: u64) -> Result<Vec<u8>> {
        let range = format!("bytes={start}-{}", (start + bytes).saturating_sub(1));
        let response =
            call(&self.request(&self.with_redirects, "GET", &remote.url).set("Range", &range))?;
        ensure!(response.status() < 400, "{} gave status {}", remote.url, response.status());
        let skipped = if response.status() == 206 { 0 } else { start as usize };
        let mut buffer = vec![0; skipped + bytes as usize];
        response.into_reader().read_exact(&mut buffer)?;
        Ok(buffer.split_off(skipped))
    }

    /// Completes the file at `partial`, which an interrupted download may have begun.
    pub fn download(&self, remote: &Remote, partial: &Path) -> Result<()> {
        let mut file = OpenOptions::new().create(true).append(true).open(partial)?;
        let held = file.metadata()?.len();
        let mut request = self.request(&self.with_redirects, "GET", &remote.url);
        if held > 0 && remote.bytes.is_some_and(|bytes| held < bytes) {
            request = request.set("Range", &format!("bytes={held}-"));
        }
        let response = call(&request)?;
        ensure!(response.status() < 400, "{} gave status {}", remote.url, response.status());
        let start = if response.status() == 206 { held } else { 0 };
        file.set_len(start)?;

        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
        let bar =
            ProgressBar::new(remote.bytes.unwrap_or(0)).with_style(style).with_position(start);
        let copied = io::copy(&mut bar.wrap_read(response.into_reader()), &mut file);
        bar.finish_and_clear();
        let length = start + copied.context("it broke off; run again to continue it")?;
        let expected = remote.bytes.unwrap_or(length);
        ensure!(
            length == expected,
            "{length} of its {expected} bytes came; run again to continue it"
        );
        Ok(file.sync_all()?)
    }
}

/// Sends the request, and repeats it while the Hub is busy. Any other status is the caller's to judge.
fn call(request: &Request) -> Result<Response, Outage> {
    let mut waits = RETRY_WAITS.into_iter();
    loop {
        let (status, response) = match request.clone().call() {
            Err(Error::Status(status @ (429 | 502..=504), response)) => (status, response),
            Ok(response) | Err(Error::Status(_, response)) => return Ok(response),
            Err(Error::Transport(cause)) => return Err(Outage::Unreachable(cause.to_string())),
        };
        let asked = response.header("Retry-After").and_then(|seconds| seconds.parse().ok());
        let wait = waits.next().map(|backoff| asked.unwrap_or(backoff));
        let wait = wait.filter(|&wait| wait <= MAX_RETRY_WAIT).ok_or(Outage::Busy(status))?;
        log::info!("the Hub is busy (status {status}); trying again in {wait} s");
        std::thread::sleep(Duration::from_secs(wait));
    }
}
