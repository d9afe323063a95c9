//! Compiles the C implementation, and with the `bindgen` feature makes the bindings afresh.

fn main() {
    println!("cargo::rerun-if-changed=csrc");
    println!("cargo::rerun-if-changed=include");
    cc::Build::new()
        .std("c11")
        .define("_GNU_SOURCE", None)
        .include("include")
        .files(["csrc/python.c", "csrc/runtime.c", "csrc/call.c"])
        .compile("ttm");
    #[cfg(feature = "bindgen")]
    generate_bindings();
}

#[cfg(feature = "bindgen")]
fn generate_bindings() {
    let out_dir = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    bindgen::builder()
        .header("include/ttm.h")
        .allowlist_item("(ttm|TTM)_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .formatter(bindgen::Formatter::Prettyplease)
        .generate()
        .expect("bindgen cannot read include/ttm.h")
        .write_to_file(std::path::Path::new(&out_dir).join("bindings.rs"))
        .expect("cannot write the bindings");
}
