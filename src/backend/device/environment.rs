//! The environment variables that choose the Python and steer ttnn.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use serde_json::{Map, Value};

use crate::hardware::DeviceKind;

pub const MOCK: &str = "TT_METAL_MOCK_CLUSTER_DESC_PATH";
pub const SIMULATOR: &str = "TT_METAL_SIMULATOR";
pub const VISIBLE_DEVICES: &str = "TT_VISIBLE_DEVICES";

/// A variable's value, unless it is empty.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// What ttnn is told to use in place of a card. With both variables set, ttnn takes the simulator.
pub fn stand_in() -> Option<DeviceKind> {
    let simulator = variable(SIMULATOR).map(|_| DeviceKind::Simulator);
    simulator.or(variable(MOCK).map(|_| DeviceKind::Mock))
}

/// The interpreter to embed: `chosen`, the active environment's, or `python3`. Links are not
/// followed, since a virtual environment's `python` is one.
pub fn python(chosen: Option<&Path>) -> PathBuf {
    let active = || variable("VIRTUAL_ENV").or_else(|| variable("CONDA_PREFIX")).map(PathBuf::from);
    let chosen = chosen.filter(|path| !path.as_os_str().is_empty()).map(Path::to_owned);
    let Some(mut python) = chosen.or_else(active) else { return "python3".into() };
    if python.join("bin/python").exists() {
        python.push("bin/python");
    }
    let is_command = python.parent() == Some(Path::new(""));
    if is_command { python } else { absolute(&python).unwrap_or(python) }
}

/// Finds a program beside `python`, where pip puts it, or on `PATH`.
pub fn find_program(name: &str, python: &Path) -> Option<PathBuf> {
    let path = variable("PATH").unwrap_or_default();
    let beside = python.parent().filter(|folder| folder.is_absolute()).map(Path::to_owned);
    env::split_paths(&path)
        .chain(beside)
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
}

/// Conda's `python` lends this search path to all that it loads, and torch finds MKL by it. The
/// worker only embeds that interpreter, so it must be told.
fn conda_libraries(python: &Path) -> Option<PathBuf> {
    let program = find_program(python.to_str()?, python)?.canonicalize().ok()?;
    let prefix = program.ancestors().nth(2)?;
    prefix.join("conda-meta").is_dir().then(|| prefix.join("lib"))
}

/// Keeps the user's settings valid for a worker that runs in another folder.
pub fn prepare(worker: &mut Command, python: &Path) {
    let here = env::current_dir().unwrap_or_default();
    for name in [MOCK, SIMULATOR] {
        // ttnn would take an empty value as set.
        if variable(name).is_none() {
            worker.env_remove(name);
        }
    }
    let files = [MOCK, SIMULATOR, "TT_METAL_CACHE", "TT_METAL_HOME", "TT_METAL_RUNTIME_ROOT"];
    let more = ["TT_MESH_GRAPH_DESC_PATH", "TT_METAL_LOGS_PATH", "TTNN_CONFIG_PATH", "TMPDIR"];
    for name in files.into_iter().chain(more) {
        worker.envs(variable(name).map(|path| (name, here.join(path))));
    }
    for (name, last) in
        [("PATH", None), ("PYTHONPATH", None), ("LD_LIBRARY_PATH", conda_libraries(python))]
    {
        let own = variable(name);
        let anchored = own.iter().flat_map(env::split_paths).map(|path| here.join(path));
        let list = env::join_paths(anchored.chain(last)).ok().filter(|list| !list.is_empty());
        worker.envs(list.map(|list| (name, list)));
    }
    // pyenv picks its version by the working folder.
    worker.env("PYENV_DIR", variable("PYENV_DIR").unwrap_or(here.into()));
    // ttnn's Open MPI would leave a file in /dev/shm for each worker.
    worker.env("OMPI_MCA_btl_sm_backing_directory", ".");
    // What was printed before a crash must reach the log.
    worker.env("PYTHONUNBUFFERED", "1");
}

/// Where ttnn looks for its kernels and compiler, by the rule of its `__init__.py`. `module` is that
/// file's folder, which in a source build lies two levels down.
pub fn runtime_root(module: Option<&Path>) -> Option<PathBuf> {
    variable("TT_METAL_RUNTIME_ROOT").map(PathBuf::from).or_else(|| {
        let module = module?.canonicalize().ok()?;
        let is_installed = ["site-packages", "dist-packages"]
            .iter()
            .any(|folder| module.to_string_lossy().contains(folder));
        module.ancestors().nth(if is_installed { 0 } else { 2 }).map(Path::to_owned)
    })
}

/// The `TT_*` variables that ttnn reads. Others stay out of a report, since one may hold a secret.
pub fn tt_settings() -> Map<String, Value> {
    const FAMILIES: &str = "METAL_ MM_ MESH_ UMD_ BACKEND_CPUSET_ EXP_SDPA_ FABRIC_ H2H_ LIGHT_METAL_ \
        LOGGER_ SIM_ SIMULATOR_ ASSERT_ABORT VISIBLE_DEVICES";
    let is_read = |rest: &str| FAMILIES.split(' ').any(|family| rest.starts_with(family));
    let setting = |(name, value): (OsString, OsString)| {
        let name = name.into_string().ok()?;
        is_read(name.strip_prefix("TT_")?).then(|| (name, value.to_string_lossy().into()))
    };
    let mut settings: Map<_, _> = env::vars_os().filter_map(setting).collect();
    settings.sort_keys();
    settings
}

/// The variables in force that slow ttnn down or change how it runs kernels.
pub fn disturbing_variables() -> Map<String, Value> {
    let names = [
        "TT_METAL_SLOW_DISPATCH_MODE",
        "TT_METAL_WATCHER",
        "TT_METAL_DEVICE_PROFILER",
        "TT_METAL_DPRINT_CORES",
        "TT_METAL_NULL_KERNELS",
        "TT_MM_THROTTLE_PERF",
        "TTNN_CONFIG_OVERRIDES",
    ];
    let setting = |name: &str| Some((name.into(), variable(name)?.to_string_lossy().into()));
    names.into_iter().filter_map(setting).collect()
}
