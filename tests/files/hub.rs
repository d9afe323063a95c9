//! Hugging Face ids, against a stand-in for the Hub that the test starts on loopback.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::write_safetensors;
use serde_json::json;

use crate::common::{Finished, Folder};

const MODEL: &str = "acme/tiny";

#[derive(Default)]
struct State {
    address: String,
    /// The commit that `main` is at, and each commit's files.
    main: String,
    commits: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    lists_files: bool,
    token: Option<&'static str>,
    is_down: bool,
    /// How many more requests get this status and this Retry-After.
    busy: (usize, u16, u32),
    breaks_off: bool,
    requests: usize,
    downloads: Vec<String>,
}

struct Hub {
    address: String,
    state: Arc<Mutex<State>>,
    folder: Folder,
}

impl Hub {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            address: address.clone(),
            lists_files: true,
            ..State::default()
        }));
        let shared = Arc::clone(&state);
        std::thread::spawn(move || {
            listener.incoming().for_each(|stream| shared.lock().unwrap().answer(stream.unwrap()));
        });
        let hub = Self { address, state, folder: Folder::new() };
        hub.publish("a", 32);
        hub
    }

    /// Moves `main` to a commit of two shards, whose weights have `outputs` rows.
    fn publish(&self, digit: &str, outputs: usize) {
        let index = json!({"weight_map": {"one": "1.safetensors", "two": "2.safetensors"}});
        let mut files = BTreeMap::new();
        files.insert("model.safetensors.index.json".into(), index.to_string().into_bytes());
        for (name, file) in [("one", "1.safetensors"), ("two", "2.safetensors")] {
            let path = self.folder.path("scratch");
            let weight = Tensor::from_rows([outputs, 32], |row, values| values[row % 32] = 1.0);
            write_safetensors(&path, &[(name.into(), &weight)], &[]).unwrap();
            files.insert(file.into(), std::fs::read(path).unwrap());
        }
        let mut state = self.state.lock().unwrap();
        state.main = digit.repeat(40);
        state.commits.insert(digit.repeat(40), files);
    }

    fn run(&self, weights: &str, variables: &[(&str, &str)]) -> Finished {
        let flags =
            "--rows 32 --dtypes bf16 --families auto --quick --backend emulator --out r.json";
        let mut command =
            self.folder.command(&format!("prefill-matmul --weights {weights} {flags}"));
        // No proxy, token or cache of the developer's takes part.
        command.env_clear().env("HOME", self.folder.path("home")).env("HF_ENDPOINT", &self.address);
        Finished::of(command.envs(variables.iter().copied()))
    }

    /// The N of the shape that a successful run used.
    fn outputs(&self, weights: &str, variables: &[(&str, &str)]) -> u64 {
        self.run(weights, variables).exits(0);
        self.folder.rows("r.json")[0]["N"].as_u64().unwrap()
    }

    fn take_downloads(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().downloads)
    }
}

impl State {
    fn answer(&mut self, mut stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        self.requests += 1;
        if self.is_down {
            return;
        }
        let (status, headers, body) =
            self.respond(&head).unwrap_or_else(|status| (status, String::new(), Vec::new()));
        let length = format!("Content-Length: {}\r\n", body.len());
        let sent = match status {
            _ if head[0].starts_with("HEAD") => 0,
            200 if head[0].contains("/store/") && std::mem::take(&mut self.breaks_off) => {
                body.len() / 2
            }
            _ => body.len(),
        };
        let head = format!("HTTP/1.1 {status} X\r\n{headers}{length}Connection: close\r\n\r\n");
        let _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
    }

    fn respond(&mut self, head: &[String]) -> Result<(u16, String, Vec<u8>), u16> {
        if let (left @ 1.., status, seconds) = &mut self.busy {
            *left -= 1;
            return Ok((*status, format!("Retry-After: {seconds}\r\n"), Vec::new()));
        }
        let path = head[0].split(' ').nth(1).unwrap();
        let has = |header: &str| head.iter().any(|line| line.eq_ignore_ascii_case(header));
        let commit_at =
            |revision: &str| if revision == "main" { self.main.clone() } else { revision.into() };
        if let Some(revision) = path.strip_prefix(&format!("/api/models/{MODEL}/revision/")) {
            let commit = commit_at(revision);
            let files = self.commits.get(&commit).filter(|_| self.lists_files).ok_or(404u16)?;
            let siblings: Vec<_> = files.keys().map(|name| json!({"rfilename": name})).collect();
            return Ok((
                200,
                String::new(),
                json!({"sha": commit, "siblings": siblings}).to_string().into(),
            ));
        }
        let stored = path.strip_prefix("/store/");
        let rest = stored.or(path.strip_prefix(&format!("/{MODEL}/resolve/"))).ok_or(401u16)?;
        if self.token.is_some_and(|token| !has(&format!("Authorization: Bearer {token}"))) {
            return Err(401);
        }
        let (revision, file) = rest.split_once('/').unwrap();
        let commit = commit_at(revision);
        let bytes = self.commits.get(&commit).and_then(|files| files.get(file)).ok_or(404u16)?;
        let facts = format!("X-Repo-Commit: {commit}\r\nETag: W/\"{commit}-{file}\"\r\n");
        // As on the Hub, large files lie in a store whose answers say nothing about them.
        if stored.is_none() && file.ends_with(".safetensors") {
            let target = format!("Location: {}/store/{rest}\r\n", self.address);
            return Ok((
                302,
                format!("{facts}{target}X-Linked-Size: {}\r\n", bytes.len()),
                Vec::new(),
            ));
        }
        let range = head.iter().find_map(|line| line.strip_prefix("Range: bytes="));
        if let Some((first, last)) = range.and_then(|range| range.split_once('-'))
            && let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse())
        {
            return Ok((206, String::new(), bytes[first..=last].to_vec()));
        }
        let start = range.map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
        let rest_of = if start > 0 { "the rest of " } else { "" };
        self.downloads.extend(head[0].starts_with("GET").then(|| format!("{rest_of}{file}")));
        let headers = if stored.is_some() { String::new() } else { facts };
        Ok((if start > 0 { 206 } else { 200 }, headers, bytes[start..].to_vec()))
    }
}

#[test]
fn a_download_that_broke_off_is_continued() {
    let hub = Hub::start();
    hub.state.lock().unwrap().breaks_off = true;
    hub.run("acme/tiny:one", &[]).refuses(&["1.safetensors", "run again"]);
    hub.take_downloads();
    assert_eq!(hub.outputs("acme/tiny:one", &[]), 32);
    assert_eq!(hub.take_downloads(), ["the rest of 1.safetensors"]);
}

#[test]
fn only_the_shards_needed_are_fetched_and_only_once() {
    for lists_files in [true, false] {
        let hub = Hub::start();
        hub.state.lock().unwrap().lists_files = lists_files;
        assert_eq!(hub.outputs("acme/tiny:two", &[]), 32);
        assert_eq!(hub.take_downloads(), ["model.safetensors.index.json", "2.safetensors"]);
        hub.run("acme/tiny:*", &[]).exits(0);
        assert_eq!(hub.take_downloads(), ["1.safetensors"]);

        let model = hub.folder.path("home/.cache/huggingface/hub/models--acme--tiny");
        let commit = std::fs::read_to_string(model.join("refs/main")).unwrap();
        assert!(model.join("snapshots").join(commit).join("2.safetensors").is_symlink());
    }
}

#[test]
fn a_branch_is_followed_and_a_revision_is_kept() {
    let hub = Hub::start();
    assert_eq!(hub.outputs("acme/tiny:one", &[]), 32);
    hub.publish("b", 64);
    assert_eq!(hub.outputs("acme/tiny:one", &[]), 64);
    assert_eq!(hub.outputs(&format!("acme/tiny@{}:two", "a".repeat(40)), &[]), 32);
    hub.run("acme/tiny@v9:one", &[]).refuses(&["acme/tiny", "revision v9"]);
}

#[test]
fn shards_never_come_from_two_commits() {
    let hub = Hub::start();
    hub.state.lock().unwrap().lists_files = false;
    assert_eq!(hub.outputs("acme/tiny:one", &[]), 32);
    hub.publish("b", 64);
    assert_eq!(hub.outputs("acme/tiny:two", &[]), 32);
}

#[test]
fn the_cache_serves_when_the_hub_is_down_or_forbidden() {
    let hub = Hub::start();
    hub.run("acme/tiny:one", &[("HF_HOME", "elsewhere")]).exits(0);
    *hub.state.lock().unwrap() = State { is_down: true, ..State::default() };
    let (cache, offline) = (("HF_HUB_CACHE", "elsewhere/hub"), ("HF_HUB_OFFLINE", "1"));
    assert_eq!(hub.outputs("acme/tiny:one", &[cache, offline]), 32);
    hub.run("acme/tiny:two", &[cache, offline]).refuses(&["2.safetensors", "HF_HUB_OFFLINE"]);
    assert_eq!(hub.state.lock().unwrap().requests, 0);

    assert!(
        hub.run("acme/tiny:one", &[cache]).exits(0).stderr.contains("using the cached acme/tiny")
    );
    hub.run("acme/tiny:one", &[]).refuses(&["acme/tiny", "cannot be reached"]);
}

#[test]
fn a_busy_hub_is_asked_again_and_then_the_cache_serves() {
    for (status, lists_files) in [(429, true), (503, false)] {
        let hub = Hub::start();
        hub.state.lock().unwrap().lists_files = lists_files;
        let busy = |requests, seconds| hub.state.lock().unwrap().busy = (requests, status, seconds);
        busy(usize::MAX, 0);
        hub.run("acme/tiny:one", &[]).refuses(&["acme/tiny", "busy", &status.to_string()]);
        busy(2, 0);
        assert!(hub.run("acme/tiny:one", &[]).exits(0).stderr.contains("again in 0 s"));

        for (seconds, requests) in [(0, 4), (3600, 1)] {
            busy(usize::MAX, seconds);
            hub.state.lock().unwrap().requests = 0;
            let stderr = hub.run("acme/tiny:one", &[]).exits(0).stderr;
            assert!(stderr.contains("using the cached acme/tiny"), "{stderr}");
            assert_eq!(hub.state.lock().unwrap().requests, requests);
        }
        hub.run("acme/tiny:two", &[]).refuses(&["2.safetensors", "busy"]);
    }
}

#[test]
fn a_gated_model_needs_its_token() {
    let hub = Hub::start();
    hub.state.lock().unwrap().token = Some("made-up");
    hub.run("acme/tiny:one", &[]).refuses(&["acme/tiny", "HF_TOKEN"]);
    assert_eq!(hub.outputs("acme/tiny:one", &[("HF_TOKEN", "made-up")]), 32);
    hub.folder.write("token", "made-up\n");
    assert_eq!(hub.outputs("acme/tiny:two", &[("HF_HOME", ".")]), 32);
}

#[test]
fn a_mistyped_path_is_not_sent_to_the_hub() {
    let hub = Hub::start();
    std::fs::create_dir(hub.folder.path("models")).unwrap();
    for path in ["models/gr00t", "chekpoint", "./a/b", "a/b/c", "/a/b", "a/model.safetensors"] {
        hub.run(&format!("{path}:one"), &[]).refuses(&[path, "no such file or folder"]);
    }
    assert_eq!(hub.state.lock().unwrap().requests, 0);
    hub.run("modles/gr00t:one", &[]).refuses(&["modles/gr00t is not a local file or folder"]);
}

#[test]
fn a_models_shapes_come_from_its_headers_without_a_download_of_its_weights() {
    let hub = Hub::start();
    for (layer, file) in ["1.safetensors", "2.safetensors"].into_iter().enumerate() {
        let (path, weight) = (hub.folder.path("scratch"), Tensor::zeros([64, 32]));
        write_safetensors(&path, &[(format!("h.{layer}.mix.weight"), &weight)], &[]).unwrap();
        let commits = &mut hub.state.lock().unwrap().commits;
        commits.values_mut().next().unwrap().insert(file.into(), std::fs::read(path).unwrap());
    }
    let flags = "--rows 8 --presets hifi2_fp32acc --backend emulator --out r.json";
    let mut command = hub.folder.command(&format!("tune --model {MODEL} {flags}"));
    command.env_clear().env("HOME", hub.folder.path("home")).env("HF_ENDPOINT", &hub.address);
    Finished::of(&mut command).exits(0);
    let row = &hub.folder.rows("r.json")[0];
    assert_eq!((&row["shape"], &row["count"]), (&json!("model/mix/8x32x64"), &json!(2)));
    assert_eq!(hub.take_downloads(), ["model.safetensors.index.json"]);
}
