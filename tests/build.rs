//! Compiles the C parts of the tests, and turns the cookbook's recipes into tests.

use std::path::{Path, PathBuf};
use std::{env, fs};

#[path = "../cuda-attr-sys/src/symbols.rs"]
mod symbols;

macro_rules! c_symbols {
    ($($since:literal $name:ident $([$hidden:ident])? ($($argument:tt)*);)*) => {
        concat!($("SYMBOL(", stringify!($name), ")\n"),*)
    };
}

const COOKBOOK: &str = "../cuda-attr/COOKBOOK.md";

/// Name, version, and the results of `cuInit` and `cuDriverGetVersion`.
const DRIVERS: [(&str, u32, u32, u32); 8] = [
    ("11.8", 11080, 0, 0),
    ("12.4", 12040, 0, 0),
    ("12.8", 12080, 0, 0),
    ("13.0", 13000, 0, 0),
    ("13.2", 13020, 0, 0),
    ("no-device", 13020, 100, 0),
    ("mismatch", 12090, 803, 0),
    ("stub", 13020, 34, 34),
];

fn main() {
    println!("cargo::rerun-if-changed=c");
    for folder in ["kernels", "convert"] {
        println!("cargo::rerun-if-changed=../cuda-attr/src/engine/{folder}");
    }

    let mut build = cc::Build::new();
    // The kernel reads any memory as words.
    build.opt_level(2).flag("-fno-strict-aliasing");
    build
        .files(["c/kernel_on_cpu.c", "c/strided_on_cpu.c", "c/convert_on_cpu.c", "c/layouts.c"])
        .compile("c_parts");

    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out_dir.join("recipes.rs"), recipes()).expect("OUT_DIR is writable");
    for (name, version, init, get_version) in DRIVERS {
        let options = [
            format!("-DVERSION={version}"),
            format!("-DINIT={init}"),
            format!("-DGET_VERSION={get_version}"),
        ];
        link("c/driver.c", &options, &out_dir.join(format!("libcuda-{name}.so")));
    }
    fs::write(out_dir.join("symbols.inc"), symbols::with_symbols!(c_symbols))
        .expect("OUT_DIR is writable");
    // cudarc asks for the first name, and this crate for the second.
    for name in ["libcuda.so", "libcuda.so.1"] {
        let options = [
            format!("-I{}", out_dir.display()),
            format!("-Wl,-soname,{name}"),
            "-std=c11".to_owned(),
        ];
        link("c/forwarding.c", &options, &out_dir.join(format!("forwarding-{name}")));
    }
}

/// A test for each section of the cookbook that has a plain block of Rust.
fn recipes() -> String {
    println!("cargo::rerun-if-changed={COOKBOOK}");
    let cookbook = fs::read_to_string(COOKBOOK).expect("the cookbook is text");
    let test = |section: &str| {
        let words = section.lines().next()?.split(|letter: char| !letter.is_alphanumeric());
        let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_").to_lowercase();
        let (code, _) = section.split_once("```rust\n")?.1.split_once("```")?;
        Some(format!(
            "#[test]\nfn {name}() {{\nrun(async |device, stream| {{\n{code}Ok(())\n}});\n}}\n"
        ))
    };
    cookbook.split("\n## ").filter_map(test).collect()
}

fn link(source: &str, options: &[String], library: &Path) {
    let mut compiler = cc::Build::new().warnings(false).get_compiler().to_command();
    // GCC's sanitizer runtime cannot be loaded into a program that has Rust's.
    compiler.args(options).args(["-fno-sanitize=all", "-shared", source, "-o"]).arg(library);
    assert!(compiler.status().expect("a C compiler runs").success(), "{source} did not compile");
}
