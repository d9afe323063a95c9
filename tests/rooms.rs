//! The rooms of `core/src/` and `src/` import one way.

use std::path::{Path, PathBuf};

/// A room may use only those before it. The files at the top count as rooms too.
const ROOMS: &[&str] = &[
    "names",
    "groups",
    "output",
    "notes",
    "text",
    "host_memory",
    "hardware",
    "tensor",
    "metrics",
    "tensix",
    "ops",
    "graph",
    "backend",
    "sweep",
    "precision",
    "models",
    "record",
    "case_keys",
    "workload",
    "port",
    "tune",
    "runner",
    "views",
    "cli",
];

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().filter(|kind| *kind == "rs").map(|_| path.into()))
        }
    }
}

/// The first name of each path that starts with `crate::`, as in `crate::a::b` and `crate::{a, b::c}`.
fn rooms_named(source: &str) -> Vec<String> {
    let first_name = |path: &str| {
        path.trim_start()
            .chars()
            .take_while(|&c| c.is_alphanumeric() || c == '_')
            .collect::<String>()
    };
    let paths = source.split("crate::").skip(1);
    let names = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap().split(',').map(first_name).collect(),
        None => vec![first_name(path)],
    });
    names.filter(|name| !name.is_empty() && name != "named_enum").collect()
}

#[test]
fn each_room_uses_only_those_before_it() {
    let sources = ["core/src", "src"].map(|src| Path::new(env!("CARGO_MANIFEST_DIR")).join(src));
    let files =
        sources.iter().flat_map(|src| rust_files(src).into_iter().map(move |file| (src, file)));
    let place = |room: &str| ROOMS.iter().position(|known| *known == room);
    let mut faults = Vec::new();
    for (src, file) in files {
        let relative = file.strip_prefix(src).unwrap().with_extension("");
        let room = relative.iter().next().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&room) {
            continue;
        }
        let own = place(room).unwrap_or_else(|| panic!("{room} is not in the list of rooms"));
        let used = rooms_named(&std::fs::read_to_string(&file).unwrap());
        let later = used.into_iter().filter(|used| place(used).is_none_or(|place| place > own));
        faults.extend(later.map(|used| format!("{} uses {used}", relative.display())));
    }
    faults.dedup();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_form_of_import_is_seen() {
    let source = "use crate::{cli, views::html};\nfn f() { crate::tune::g() }";
    assert_eq!(rooms_named(source), ["cli", "views", "tune"]);
}
