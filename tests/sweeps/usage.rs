//! The command line as a whole.

use std::process::Stdio;

use crate::common::{Finished, Folder};

#[test]
fn every_subcommand_has_examples_and_completions() {
    let folder = Folder::new();
    let help = folder.run("--help").exits(0).stdout;
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap().lines();
    let names = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    let names: Vec<&str> = names.filter(|&name| name != "help").collect();
    assert_eq!(names.len(), 15, "{names:?}");
    let completions = folder.run("completions bash").exits(0).stdout;
    for name in names {
        let help = folder.run(&format!("{name} --help")).exits(0).stdout;
        assert!(
            help.split_once("Examples:").unwrap().1.contains(&format!("gr00t-bench {name}")),
            "{name}"
        );
        assert!(completions.contains(name));
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = Folder::new();
    for line in [
        "prefill-matmul --list",
        "completions zsh",
        "prefill-matmul --backend emulator --shape 32x32x32",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        Finished::of(
            folder.command(line).stdout(writer.try_clone().unwrap()).stderr(Stdio::from(writer)),
        )
        .exits(0);
    }
}

#[test]
fn a_bad_output_path_is_refused_before_the_backend_opens() {
    let folder = Folder::new();
    folder.write("file", "");
    for out in ["file/r.json", ".", "new/"] {
        let stderr = folder.emulate(&format!("prefill-matmul --out {out}")).exits(2).stderr;
        assert!(stderr.starts_with(&format!("error: cannot write {out}")), "{stderr}");
    }
}
