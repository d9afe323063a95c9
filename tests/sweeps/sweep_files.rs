//! Users' own sweep files: what they expand to, and what a mistake in one says.

use serde_json::Value;

use crate::common::{Folder, json_lines};

const GROUP: &str =
    "[[groups]]\nname = \"größe\"\nrows = [32]\nshapes = [{ name = \"p\", K = 64, N = 96 }]\n";

fn list(sweep: impl AsRef<[u8]>, flags: &str) -> Vec<Value> {
    let folder = Folder::new();
    folder.write("süß.toml", sweep);
    let cases = json_lines(
        &folder.run(&format!("prefill-matmul --list --sweep süß.toml {flags}")).exits(0).stdout,
    );
    assert!(!folder.path("results").exists());
    cases
}

/// Each id without its shape.
fn settings(axes: &str, flags: &str) -> Vec<String> {
    let setting = |case: Value| case["id"].as_str().unwrap().replace("größe/p/32x64x96/", "");
    list(format!("{axes}\n{GROUP}"), flags).into_iter().map(setting).collect()
}

#[test]
fn axes_are_crossed_and_tuples_are_not() {
    assert_eq!(
        settings(
            "[axes]\nw_dtype = ['bf16', 'bfp4']\nfidelity = 'HiFi3'\nfp32_acc = [true, false]",
            ""
        ),
        [
            "bf16/HiFi3_fp32acc/auto",
            "bf16/HiFi3_nofp32acc/auto",
            "bfp4/HiFi3_fp32acc/auto",
            "bfp4/HiFi3_nofp32acc/auto"
        ]
    );
    let tuples = "settings = [{ w_dtype = 'bfp8', fidelity = 'LoFi' }, { a_dtype = 'bfp8', preset = 'hifi4_fp32acc_noapprox' }]\n\
                  [axes]\nfamily = 'minimal'";
    assert_eq!(
        settings(tuples, ""),
        ["bfp8/LoFi_nofp32acc/minimal", "bf16_a-bfp8/HiFi4_fp32acc_packer_l1/minimal"]
    );
    assert_eq!(
        settings(tuples, "--dtypes bfp4 --a-dtypes bf16 --presets lofi_fp32acc --families auto"),
        ["bfp4/LoFi_fp32acc/auto"]
    );
}

#[test]
fn an_explicit_config_is_checked_like_any_other() {
    let config = |depth| {
        format!(
            "{{ family = 'mcast2d', grid = [3, 1], in0_block_w = {depth}, per_core_M = 1, per_core_N = 1, out_subblock = [1, 1] }}"
        )
    };
    let cases = list(format!("[axes]\nconfig = [{}, {}]\n{GROUP}", config(2), config(14)), "");
    assert!(cases[0]["error"].is_null());
    assert!(cases[1]["error"].as_str().unwrap().contains("in0_block_w"));
}

#[test]
fn a_mistake_gives_its_line_and_the_choices() {
    for (sweep, words) in [
        ("[axes]\nw_dtype = [\n'bf16',\n'bfp9',\n]", ["line 4", "bfp9", "bf16, bfp8, bfp4"]),
        ("\n[axes]\nfidelty = 'LoFi'", ["line 3", "fidelty", "fidelity"]),
        ("[[settings]]\npreset = 'fast'", ["line 2", "fast", "sdpa_hifi4"]),
        ("[axes]\nconfig = { family = 'minimal', K_blok = 2 }", ["line 2", "K_blok", "K_block"]),
        ("[axes]\nfamily = []", ["line 2", "empty", "s.toml"]),
        ("[[groups]]\nname = 'g'\nrows = [0]\nshapes = []", ["line 3", "0", "from 1 to"]),
        ("\n", ["s.toml", "is", "empty"]),
        ("version = 2", ["line 1", "version 1", "2"]),
    ] {
        let folder = Folder::new();
        folder.write("s.toml", sweep);
        folder.emulate("prefill-matmul --sweep s.toml").refuses(&words);
    }
    Folder::new()
        .emulate("prefill-matmul --groups llm,vit")
        .refuses(&["\"vit\"", "llm, siglip, qwenvit"]);
}

#[test]
fn windows_files_and_other_spellings_give_the_same_cases() {
    let clean = format!("[axes]\nw_dtype = ['bf16', 'bfp8']\nfidelity = 'HiFi2'\n{GROUP}");
    let expected = list(&clean, "");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
    assert_eq!(list(&windows, ""), expected);
    assert_eq!(
        list(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), ""),
        expected
    );
    assert_eq!(
        list(windows.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>(), ""),
        expected
    );
    assert_eq!(
        list(
            clean
                .replace("bf16", "BFLOAT16")
                .replace("bfp8", "bfloat8_b")
                .replace("HiFi2", "hifi2"),
            ""
        ),
        expected
    );
    assert_eq!(list(&clean, "--dtypes ' BF16 , bfloat8_b,' --groups Größe"), expected);
}

#[test]
fn limits_are_refused_before_any_work() {
    let folder = Folder::new();
    let rows: Vec<String> = (1..=20_000).map(|rows| rows.to_string()).collect();
    folder
        .emulate(&format!("prefill-matmul --rows {}", rows.join(",")))
        .refuses(&["limit is 500000"]);
    folder.emulate("prefill-matmul --shape 32x99999999999x32").refuses(&["4194304"]);
    folder.emulate("prefill-matmul --shape 100000x64x100000 --check full").refuses(&["limit"]);
    folder.write("deep.toml", format!("a = {}", "[".repeat(100_000)));
    folder.emulate("prefill-matmul --sweep deep.toml").refuses(&["deep.toml"]);
    std::fs::File::create(folder.path("huge.toml")).unwrap().set_len(1 << 30).unwrap();
    folder.emulate("prefill-matmul --sweep huge.toml").refuses(&["huge.toml", "16 MiB"]);
}
