//! Puts fresh bindings, or else the committed ones, at `$OUT_DIR/bindings.rs`.

use std::path::PathBuf;
use std::{env, fs, process};

#[cfg(feature = "bindgen")]
mod generate;

const COMMITTED: &str = "src/bindings.rs";

fn main() {
    println!("cargo::rerun-if-changed=build");
    println!("cargo::rerun-if-changed={COMMITTED}");
    if env::var("CARGO_CFG_TARGET_POINTER_WIDTH").as_deref() != Ok("64") {
        fail("CUDA 12 and newer run on 64-bit targets only");
    }

    let source = fresh_bindings().unwrap_or_else(|reason| {
        let reason = reason.replace(['\r', '\n'], " ");
        println!("cargo::rustc-env=CUDA_ATTR_SYS_FALLBACK={reason}");
        fs::read_to_string(COMMITTED).expect("the package holds its bindings")
    });
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out_dir.join("bindings.rs"), source).expect("OUT_DIR is writable");
}

fn fail(message: &str) -> ! {
    eprintln!("error: {message}");
    process::exit(1)
}

#[cfg(not(feature = "bindgen"))]
fn fresh_bindings() -> Result<String, String> {
    Err("the `bindgen` feature is off".to_owned())
}

#[cfg(feature = "bindgen")]
fn fresh_bindings() -> Result<String, String> {
    let variable = |name| {
        println!("cargo::rerun-if-env-changed={name}");
        env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
    };
    let generate = |header: PathBuf| {
        println!("cargo::rerun-if-changed={}", header.display());
        generate::generate(&header, "build/include".as_ref())
    };

    println!("cargo::rerun-if-env-changed=LIBCLANG_PATH");
    if variable("DOCS_RS").is_some() {
        return Err("this is a docs.rs build".to_owned());
    }
    if let Some(header) = variable("CUDA_ATTR_HEADER") {
        return generate(header).map_err(|reason| {
            fail(&format!(
                "CUDA_ATTR_HEADER is set, but {reason}\nSet it to the absolute path of a cuda.h \
                 from CUDA 13.2 or newer and install libclang, or unset it to use the committed \
                 bindings."
            ))
        });
    }
    [variable("CUDA_HOME"), variable("CUDA_PATH"), Some("/usr/local/cuda".into())]
        .into_iter()
        .flatten()
        .map(|toolkit| toolkit.join("include").join("cuda.h"))
        .find(|header| header.is_file())
        .ok_or_else(|| "no cuda.h was found".to_owned())
        .and_then(|header| {
            let fresh = generate(header.clone())?;
            let committed = fs::read_to_string(COMMITTED).expect("the package holds its bindings");
            // The crates that use these bindings were written for the committed layouts.
            match first_difference(&fresh, &committed) {
                Some(item) => Err(format!(
                    "{} differs from the committed bindings in {item}",
                    header.display()
                )),
                None => Ok(fresh),
            }
        })
}

/// The item in which two sources first differ, apart from comments and formatting.
#[cfg(feature = "bindgen")]
fn first_difference(fresh: &str, committed: &str) -> Option<String> {
    let words = |source: &str| -> Vec<String> {
        let code = source.lines().filter(|line| !line.starts_with("//"));
        let words = code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
        words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
    };
    let (fresh, committed) = (words(fresh), words(committed));
    let same = fresh.iter().zip(&committed).take_while(|(ours, theirs)| ours == theirs).count();
    let starts_item = |pair: &&[String]| ["struct", "union", "type", "fn"].contains(&&*pair[0]);
    let item =
        committed[..same].windows(2).rfind(starts_item).map_or("its first item", |pair| &pair[1]);
    (fresh != committed).then(|| item.to_owned())
}
