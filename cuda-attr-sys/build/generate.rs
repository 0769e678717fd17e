//! Runs bindgen on `cuda.h`. The build script and `cargo xtask regen-bindings` share this file.

use std::fs;
use std::path::Path;

use bindgen::callbacks::{
    DeriveTrait, EnumVariantCustomBehavior, EnumVariantValue, ImplementsTrait, ParseCallbacks,
};
use bindgen::{Builder, EnumVariation, Formatter, RustTarget};

#[path = "allowlist.rs"]
mod allowlist;

const OLDEST_HEADER: u32 = 13020;

/// Returns unformatted Rust source, or the reason why there is none.
///
/// `include_dir` holds the stand-ins for the C library's headers.
pub fn generate(header: &Path, include_dir: &Path) -> Result<String, String> {
    let version = header_version(header)?;
    if version < OLDEST_HEADER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(format!(
            "{} is from CUDA {major}.{minor}, not 13.2 or newer",
            header.display()
        ));
    }
    // bindgen panics when it cannot find libclang, so look first.
    clang_sys::load().map_err(|error| format!("libclang did not load: {error}"))?;

    let bindings = builder(header, include_dir)?.generate();
    let source = bindings.map_err(|error| format!("bindgen failed: {error}"))?.to_string();
    // The prototypes get a module of their own, so that they stay private and nothing links.
    let (types, prototypes) = split_prototypes(&source)?;
    let names = result_names();
    Ok(format!(
"pub mod types {{ use crate::{{CUlaunchAttribute, CUmemLocation}}; {types} }}
         pub mod names {{ use crate::CUresult; pub const RESULTS: &[(CUresult, &core::ffi::CStr)] = &[{names}]; }}
         pub mod prototypes {{ use crate::*; {prototypes} }}"
    ))
}

/// Pairs each result code with its name.
fn result_names() -> String {
    let errors = allowlist::ERRORS.split_whitespace().map(|name| format!("CUDA_ERROR_{name}"));
    let names = ["CUDA_SUCCESS".to_owned()].into_iter().chain(errors);
    names.map(|name| format!("(CUresult::{name}, c\"{name}\"),")).collect()
}

/// Cuts out the `extern` blocks, none of which holds a brace of its own.
fn split_prototypes(mut source: &str) -> Result<(String, String), String> {
    const OPENING: &str = "unsafe extern \"C\" {";
    let (mut types, mut prototypes) = (String::new(), String::new());
    while let Some((before, block)) = source.split_once(OPENING) {
        let (prototype, after) = block.split_once('}').ok_or("bindgen left a block open")?;
        types += before;
        prototypes += prototype;
        source = after;
    }
    Ok((types + source, format!("{OPENING} {prototypes} }}")))
}

fn header_version(header: &Path) -> Result<u32, String> {
    let bytes =
        fs::read(header).map_err(|error| format!("cannot read {}: {error}", header.display()))?;
    String::from_utf8_lossy(&bytes)
        .lines()
        .find_map(|line| line.strip_prefix("#define CUDA_VERSION ")?.trim().parse().ok())
        .ok_or_else(|| format!("{} does not define CUDA_VERSION", header.display()))
}

fn builder(header: &Path, include_dir: &Path) -> Result<Builder, String> {
    let any_of = |names: &str| names.split_whitespace().collect::<Vec<_>>().join("|");
    Ok(Builder::default()
        .header(header.to_string_lossy())
        // Every 64-bit target lays these types out alike.
        .clang_args(["--target=x86_64-unknown-linux-gnu", "-nostdinc", "-isystem"])
        .clang_arg(include_dir.to_string_lossy())
        .detect_include_paths(false)
        .rust_target(RustTarget::stable(88, 0).map_err(|error| error.to_string())?)
        .use_core()
        .allowlist_function(any_of(allowlist::FUNCTIONS))
        .allowlist_type(any_of(allowlist::TYPES))
        .allowlist_var(any_of(allowlist::CONSTANTS))
        // These grow from one header to the next; `src/manual.rs` defines them.
        .blocklist_type(
            "CUmemLocation(_v1|_st.*)?|CUlaunchAttribute(_st)?|CUmemPoolProps(_v1|_st)?",
        )
        .opaque_type("CUlaunchAttribute_st|CUmemPoolProps_st")
        .default_enum_style(EnumVariation::NewType { is_bitfield: false, is_global: false })
        .derive_default(true)
        .must_use_type("cudaError_enum")
        // `src/result.rs` prints the code's name.
        .no_debug("cudaError_enum")
        .parse_callbacks(Box::new(Callbacks))
        // NVIDIA's prose stays out of the output.
        .generate_comments(false)
        .disable_header_comment()
        .formatter(Formatter::None))
}

#[derive(Debug)]
struct Callbacks;

impl ParseCallbacks for Callbacks {
    fn enum_variant_behavior(
        &self,
        _enum_name: Option<&str>,
        variant: &str,
        _value: EnumVariantValue,
    ) -> Option<EnumVariantCustomBehavior> {
        let listed = allowlist::VARIANTS.iter().any(|(prefix, names)| {
            let name = variant.strip_prefix(prefix);
            names.split_whitespace().any(|listed| Some(listed) == name)
        });
        (!listed).then_some(EnumVariantCustomBehavior::Hide)
    }

    fn blocklisted_type_implements_trait(
        &self,
        _: &str,
        _: DeriveTrait,
    ) -> Option<ImplementsTrait> {
        Some(ImplementsTrait::Yes)
    }
}
