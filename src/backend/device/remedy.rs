//! Faults of the host's setup, which no reset mends, known by ttnn's words for them.

use super::environment::variable;
use crate::backend::BackendError;

fn remedy(message: &str) -> Option<String> {
    let message = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let cache = variable("TT_METAL_CACHE").unwrap_or("~/.cache".into());
    let cache = format!("{}/tt-metal-cache*", cache.display());
    Some(if says(&["sfpi not found"]) {
        "install SFPI, the kernel compiler, in the release that `gr00t-bench doctor` names".into()
    } else if says(&["mesh graph descriptor"]) {
        "for one chip of a p300, set TT_MESH_GRAPH_DESC_PATH to ttnn's \
         tt_metal/fabric/mesh_graph_descriptors/p150_mesh_graph_descriptor.textproto"
            .into()
    } else if says(&["build failed", "failed to generate binaries"]) {
        format!("check SFPI's release, and that the kernel cache {cache} can be written")
    } else if says(&[".elf", "tt-metal-cache"]) {
        format!("the kernel cache may be damaged, so remove {cache}, which ttnn then rebuilds")
    } else if says(&["worker l1 size", "reserved size must"]) {
        "lower --worker-l1-size, --l1-small-size or --trace-region-size".into()
    } else if says(&["hugepage", "permission denied", "root directory"]) {
        "mend the host's setup, which `gr00t-bench doctor` checks".into()
    } else {
        return None;
    })
}

/// Adds the remedy to a failure that has one, and makes it an error of `kind`.
pub fn explain(error: BackendError, kind: fn(String) -> BackendError) -> BackendError {
    let BackendError::Failed(message) = &error else { return error };
    remedy(message).map(|remedy| kind(format!("{message}; {remedy}"))).unwrap_or(error)
}
