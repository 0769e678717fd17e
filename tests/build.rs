//! Compiles the C parts of the tests, and turns the examples in the docs into tests.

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
const READMES: [&str; 2] = ["../README.md", "../cuda-attr-sys/README.md"];
const GUIDE: &str = "../docs/guide";
const ENGINE_MANUAL: &str = "../docs/engine";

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
    for folder in ["kernels", "convert", "packing"] {
        println!("cargo::rerun-if-changed=../cuda-attr/src/engine/{folder}");
    }

    let mut build = cc::Build::new();
    // The kernel reads any memory as words.
    build.opt_level(2).flag("-fno-strict-aliasing");
    build
        .files([
            "c/kernel_on_cpu.c",
            "c/strided_on_cpu.c",
            "c/convert_on_cpu.c",
            "c/packing_on_cpu.c",
            "c/layouts.c",
        ])
        .compile("c_parts");

    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (name, folder, others) in
        [("guide.rs", GUIDE, &READMES[..]), ("recipes.rs", ENGINE_MANUAL, &[COOKBOOK])]
    {
        println!("cargo::rerun-if-changed={folder}");
        let pages = fs::read_dir(folder)
            .expect("the docs have this folder")
            .flatten()
            .map(|page| page.path());
        let tests: String =
            pages.chain(others.iter().map(PathBuf::from)).map(|page| examples(&page)).collect();
        fs::write(out_dir.join(name), tests).expect("OUT_DIR is writable");
    }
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

/// A test for each plain block of Rust on a page, named after its section.
fn examples(page: &Path) -> String {
    println!("cargo::rerun-if-changed={}", page.display());
    let text = fs::read_to_string(page).expect("the page is text");
    let mut tests = String::new();
    for section in text.split("\n## ") {
        let heading = section.lines().next().unwrap_or_default();
        let words = heading.split(|letter: char| !letter.is_alphanumeric());
        let title = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_").to_lowercase();
        for (index, block) in section.split("```rust\n").skip(1).enumerate() {
            let (code, _) = block.split_once("```").expect("the block is closed");
            let body = match code.contains("fn main()") {
                true => format!("{code}on_system_driver(Default::default(), |_| main()).unwrap();"),
                false => format!("run_example(async |device, stream| {{\n{code}Ok(())\n}});"),
            };
            tests += &format!("#[test]\nfn {title}_{index}() {{\n{body}\n}}\n");
        }
    }
    tests
}

fn link(source: &str, options: &[String], library: &Path) {
    let mut compiler = cc::Build::new().warnings(false).get_compiler().to_command();
    // GCC's sanitizer runtime cannot be loaded into a program that has Rust's.
    compiler.args(options).args(["-fno-sanitize=all", "-shared", source, "-o"]).arg(library);
    assert!(compiler.status().expect("a C compiler runs").success(), "{source} did not compile");
}
