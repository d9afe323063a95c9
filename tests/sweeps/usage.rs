//! The command line as a whole.

use std::process::Stdio;

use crate::common::{Finished, Folder};

#[test]
fn every_subcommand_has_examples_and_completions() {
    let folder = Folder::new();
    let help = folder.run("--help").exits(0).stdout;
    let listed = help.split("Options:").next().unwrap().lines();
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<&str> = names.filter(|name| !name.is_empty()).collect();
    assert_eq!(names.len(), 20, "{names:?}");
    let completions = folder.run("completions bash").exits(0).stdout;
    for name in names {
        let help = folder.run(&format!("{name} --help")).exits(0).stdout;
        assert!(
            help.split_once("Examples:").unwrap().1.contains(&format!("gr00t-bench {name}")),
            "{name}"
        );
        assert!(completions.contains(name));
        let short = folder.run(&format!("{name} -h")).exits(0).stdout;
        assert!(short.lines().count() <= 60, "{short}");
        assert!(!short.contains("--shortest-edge"), "only --help shows it: {short}");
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

#[test]
fn tune_gives_its_answer_first_and_a_sweep_says_when_to_run_it() {
    let folder = Folder::new();
    let shapes = "--shape 32x2048x512 --shape 256x64x64 --dtypes bfp8 --presets hifi2_fp32acc";
    let tuned = folder.emulate(&format!("tune {shapes} --out t.json")).exits(0);
    let lines: Vec<&str> = tuned.stdout.lines().collect();
    assert!(lines[3].contains("32x2048x512") && lines[4].contains("256x64x64"), "{lines:?}");
    assert!(!tuned.stdout.contains("Frontier") && !tuned.stderr.contains("/2 cases"));
    let longer = folder.run("report t.json --frontiers").exits(0).stdout;
    assert_eq!(longer.matches("Frontier").count(), 2);

    let swept = folder.emulate(&format!("prefill-matmul {shapes} --families auto")).exits(0).stdout;
    assert!(swept.lines().last().unwrap().contains("`gr00t-bench tune` would find"), "{swept}");
}
