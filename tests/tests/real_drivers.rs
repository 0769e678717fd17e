//! Checks against NVIDIA's own files, which `cargo xtask real-drivers` fetches. They need no GPU.

use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use cuda_attr::sys::{CUlaunchAttribute, CUmemPoolProps, Functions};
use cuda_attr::{Driver, Error, Feature, Method, Policy, Result};

fn setting(name: &str) -> String {
    env::var(name).expect("cargo xtask real-drivers sets this")
}

/// The older signatures in the function table, in C.
const HIDDEN: [(&str, &str); 5] = [
    (
        "cuStreamGetCaptureInfo_v2",
        "CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, const CUgraphNode **, size_t *",
    ),
    ("cuEventElapsedTime", "float *, CUevent, CUevent"),
    ("cuMemPrefetchAsync", "CUdeviceptr, size_t, CUdevice, CUstream"),
    (
        "cuMemcpy3DBatchAsync",
        "size_t, CUDA_MEMCPY3D_BATCH_OP *, size_t *, unsigned long long, CUstream",
    ),
    (
        "cuMemcpyBatchAsync",
        "CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *, size_t *, size_t, size_t *, CUstream",
    ),
];

const _: fn(Functions) = |table| {
    use cuda_attr::sys::*;
    type Row<F> = Option<F>;
    type Sizes = *mut usize;
    type Nodes = *mut *const std::ffi::c_void;
    let _: Row<
        unsafe extern "C" fn(
            CUstream,
            *mut CUstreamCaptureStatus,
            *mut u64,
            *mut CUgraph,
            Nodes,
            Sizes,
        ) -> CUresult,
    > = table.cuStreamGetCaptureInfo_v2;
    let _: Row<unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult> =
        table.cuEventElapsedTime;
    let _: Row<unsafe extern "C" fn(u64, usize, CUdevice, CUstream) -> CUresult> =
        table.cuMemPrefetchAsync;
    let _: Row<
        unsafe extern "C" fn(usize, *mut CUDA_MEMCPY3D_BATCH_OP, Sizes, u64, CUstream) -> CUresult,
    > = table.cuMemcpy3DBatchAsync;
    let _: Row<
        unsafe extern "C" fn(
            *mut u64,
            *mut u64,
            Sizes,
            usize,
            *mut CUmemcpyAttributes,
            Sizes,
            usize,
            Sizes,
            CUstream,
        ) -> CUresult,
    > = table.cuMemcpyBatchAsync;
};

/// Compiles and runs a C program, and returns what it prints.
fn run_c(name: &str, source: &str, flags: &[String]) -> String {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(program.with_extension("c"), source).unwrap();
    let compiled = Command::new("cc")
        .args(flags)
        .arg(program.with_extension("c"))
        .arg("-o")
        .arg(&program)
        .status();
    assert!(compiled.unwrap().success());
    String::from_utf8(Command::new(program).output().unwrap().stdout).unwrap()
}

#[test]
#[ignore = "run by cargo xtask real-drivers"]
fn header_has_a_typedef_of_each_rows_first_version_and_signature() {
    let typedefs = PathBuf::from(setting("CUDA_ATTR_REAL_HEADER")).with_file_name("cudaTypedefs.h");
    let mut source = format!("#include {typedefs:?}\nint main(void) {{}}\n");
    for row in Functions::SYMBOLS {
        let typedef = format!("PFN_{}_v{}", row.name.trim_end_matches("_v2"), row.since);
        let ours = match HIDDEN.iter().find(|hidden| hidden.0 == row.name) {
            Some((_, parameters)) => format!("CUresult (*)({parameters})"),
            None => format!("__typeof__(&{})", row.name),
        };
        source += &format!(
            "_Static_assert(__builtin_types_compatible_p({typedef}, {ours}), \"{typedef}\");\n"
        );
    }
    // The structs that are written by hand.
    for (expression, ours) in [
        ("sizeof(CUmemPoolProps)", size_of::<CUmemPoolProps>()),
        (
            "__builtin_offsetof(CUmemPoolProps, maxSize)",
            offset_of!(CUmemPoolProps, reserved) + 8 * CUmemPoolProps::MAX_SIZE,
        ),
        ("__builtin_offsetof(CUmemPoolProps, location)", offset_of!(CUmemPoolProps, location)),
        ("sizeof(CUlaunchAttribute)", size_of::<CUlaunchAttribute>()),
        (
            "__builtin_offsetof(CUlaunchAttribute, value.priority)",
            offset_of!(CUlaunchAttribute, value),
        ),
    ] {
        source += &format!("_Static_assert({expression} == {ours}, \"{expression}\");\n");
    }
    run_c("typedefs", &source, &[format!("-I{}", typedefs.parent().unwrap().display())]);
}

#[test]
#[ignore = "run by cargo xtask real-drivers"]
fn header_lays_structs_out_as_our_c_copy_does() {
    let layouts = concat!(env!("CARGO_MANIFEST_DIR"), "/c/layouts.c");
    let print = "int main(void) { for (int i = 0; i < 24; i++) printf(\"%zu \", c_layouts[i]); }";
    let source = format!("#include <stdio.h>\n#include {layouts:?}\n{print}");
    let real = run_c(
        "layouts",
        &source,
        &[format!("-DREAL_HEADER={:?}", setting("CUDA_ATTR_REAL_HEADER"))],
    );
    assert_eq!((real.split(' ').count(), &real), (25, &run_c("layouts", &source, &[])));
}

#[test]
#[ignore = "run by cargo xtask real-drivers"]
fn driver_has_exactly_the_rows_and_features_of_its_version() -> Result<()> {
    // SAFETY: it is NVIDIA's driver.
    let driver = unsafe { Driver::load_from(setting("CUDA_ATTR_REAL_DRIVER")) }?;
    let found = driver.version();
    assert_eq!(found.to_string(), setting("CUDA_ATTR_REAL_VERSION"));
    for row in Functions::SYMBOLS {
        assert_eq!(
            driver.functions().has(row.name),
            row.since <= found.major() * 1000 + found.minor() * 10,
            "{row:?}"
        );
    }
    for &feature in Feature::ALL {
        let required = feature.required_version();
        assert_eq!(driver.supports(feature), found >= required);
        if let Err(error) = driver.require(feature) {
            let text = error.to_string();
            assert!(
                text.contains(&format!("requires CUDA {required}"))
                    && text.contains(&format!("supports CUDA {found}"))
            );
        }
    }
    let batch = if found.major() == 12 { Method::OldBatch } else { Method::Batch };
    assert_eq!(Policy::Native.method(&driver, Feature::CopyBatch)?, batch);
    // Which of these it is depends on the machine.
    assert!(matches!(
        driver.device(0),
        Ok(_) | Err(Error::NoDevice | Error::DriverMismatch { .. })
    ));
    Ok(())
}
