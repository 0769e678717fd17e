//! The real loader and the C ABI, against a small driver written in C.

use std::mem::offset_of;

use cuda_attr::sim::{Config, Fault};
use cuda_attr::sys::*;
use cuda_attr::*;
use cuda_attr_tests::{assert_error, c_driver, c_driver_path};

#[test]
fn structs_are_laid_out_as_in_c() {
    unsafe extern "C" {
        safe static c_layouts: [usize; 24];
    }
    fn size<T>() -> Vec<usize> {
        vec![size_of::<T>(), align_of::<T>()]
    }
    type Operand = CUmemcpy3DOperand;
    type Operation = CUDA_MEMCPY3D_BATCH_OP;
    let ours = [
        size::<CUmemLocation>(),
        vec![offset_of!(CUmemLocation, id)],
        size::<CUmemcpyAttributes>(),
        vec![
            offset_of!(CUmemcpyAttributes, srcLocHint),
            offset_of!(CUmemcpyAttributes, dstLocHint),
            offset_of!(CUmemcpyAttributes, flags),
        ],
        size::<Operand>(),
        vec![
            offset_of!(Operand, op.ptr.ptr),
            offset_of!(Operand, op.ptr.rowLength),
            offset_of!(Operand, op.ptr.layerHeight),
            offset_of!(Operand, op.ptr.locHint),
        ],
        vec![
            offset_of!(Operand, op.array.array),
            offset_of!(Operand, op.array.offset.x),
            offset_of!(Operand, op.array.offset.z),
        ],
        size::<Operation>(),
        vec![
            offset_of!(Operation, dst),
            offset_of!(Operation, extent.width),
            offset_of!(Operation, extent.depth),
        ],
        vec![offset_of!(Operation, srcAccessOrder), offset_of!(Operation, flags)],
    ];
    assert_eq!(ours.concat(), c_layouts);
}

#[test]
fn each_signature_gets_its_own_arguments() -> Result<()> {
    let attributes =
        CopyAttributes::new().src_access_order(AccessOrder::Any).overlap_with_compute(true);
    let attributes =
        attributes.src_location(Location::HostNuma(7)).dst_location(Location::Device(0));
    let methods = [
        ("12.4", Method::Plain, Method::Plain),
        ("12.8", Method::OldBatch, Method::OldBatch),
        ("13.0", Method::Batch, Method::Batch),
        ("13.2", Method::WithAttributes, Method::Batch),
    ];
    for (version, single, batch) in methods {
        let device = c_driver(version)?.device(0)?;
        assert_eq!(device.driver().to_string(), format!("CUDA {version} driver"));
        let stream = device.new_stream()?.with_policy(Policy::Compatible);
        let (mut first, mut second) = (device.alloc::<u16>(8)?, device.alloc(8)?);
        assert_eq!(
            first.copy_from_slice_with(&[1, 2, 3, 4, 5, 6, 7, 8], &stream, attributes)?.method(),
            single
        );
        assert_eq!(
            first.copy_blocks_to(&mut second, 2, &[(0, 3), (2, 0)], &stream, attributes)?.method(),
            batch
        );
        assert_eq!(second.to_vec(&stream)?, [5, 6, 0, 0, 0, 0, 1, 2]);
        if version != "12.4" {
            let (from, to) = (Layout::new(&[2, 2], &[4, 1], 1)?, Layout::new(&[2, 2], &[2, 1], 2)?);
            assert_eq!(
                first.copy_strided_to(&mut second, from, to, &stream, attributes)?.method(),
                single
            );
            assert_eq!(second.to_vec(&stream)?, [5, 6, 2, 3, 6, 7, 1, 2]);
        }
    }
    Ok(())
}

#[test]
fn operations_have_the_drivers_numbers_and_new_bits_are_kept() -> Result<()> {
    let table = c_driver("13.0")?.device(0)?.host_atomic_capabilities(AtomicOperation::ALL)?;
    assert!(table.iter().map(|row| row.1.bits()).eq((0..13).map(|number| number | 1 << 20)));
    Ok(())
}

#[test]
fn two_loads_of_one_library_are_one_driver() -> Result<()> {
    let path = c_driver_path("13.2");
    // SAFETY: it is another path to our own C driver.
    let again = unsafe {
        Driver::load_from(path.parent().unwrap().join(".").join(path.file_name().unwrap()))
    }?;
    assert!(again == c_driver("13.2")? && again != c_driver("13.0")?);
    let (ours, mut theirs) =
        (c_driver("13.2")?.device(0)?.alloc::<u8>(4)?, again.device(0)?.alloc(4)?);
    assert_eq!(ours.copy_to(&mut theirs, &again.device(0)?.new_stream()?)?.calls(), 1);
    Ok(())
}

#[test]
fn each_way_that_set_up_fails_has_its_own_error() -> Result<()> {
    let missing = c_driver("absent").unwrap_err();
    assert!(
        matches!(&missing, Error::LibraryNotFound { path, .. } if *path == c_driver_path("absent"))
    );
    assert!(
        missing.to_string().contains("No such file") && missing.to_string().contains("install")
    );
    // SAFETY: the maths library is harmless to load, and exports no driver call.
    let not_a_driver = unsafe { Driver::load_from("libm.so.6") };
    assert_error!(not_a_driver, Error::MissingSymbol { name: "cuDriverGetVersion", .. });
    assert_error!(c_driver("stub"), Error::StubLibrary);
    assert_error!(c_driver("11.8"), Error::DriverTooOld { feature: Feature::Baseline, found, .. } if found == Version::new(11, 8));
    assert_error!(c_driver("mismatch")?.device(0), Error::DriverMismatch { library, .. } if (library.major(), library.minor()) == (12, 9));

    let without_gpu = c_driver("no-device")?;
    without_gpu.require(Feature::CopyWithAttributes)?;
    assert_error!(without_gpu.device(0), Error::NoDevice);
    assert_error!(Driver::simulated(Config::default().devices(0))?.device_count(), Error::NoDevice);
    Ok(())
}

#[test]
fn a_symbol_that_the_version_promises_but_the_library_lacks_is_named() -> Result<()> {
    let driver = c_driver("13.2")?;
    assert!(!driver.supports(Feature::Discard));
    assert_error!(
        driver.require(Feature::PrefetchBatch),
        Error::MissingSymbol { name: "cuMemPrefetchBatchAsync", .. }
    );
    assert_error!(driver.device(0)?.name(), Error::MissingSymbol { name: "cuDeviceGetName", .. });
    Ok(())
}

#[test]
fn a_simulator_names_itself_has_only_its_versions_symbols_and_gives_its_slot_back() -> Result<()> {
    for minor in (0..10).cycle().take(300) {
        let driver = Driver::simulated(Config::new(12, minor))?;
        assert_eq!(driver.to_string(), format!("simulated CUDA 12.{minor} driver"));
        let version = 12_000 + u32::from(minor) * 10;
        assert!(
            Functions::SYMBOLS
                .iter()
                .all(|row| driver.functions().has(row.name) == (row.since <= version))
        );
    }
    let driver = Driver::simulated(Config::default())?;
    driver.simulator().unwrap().set_fault(Some(Fault::new(CUresult::CUDA_ERROR_UNKNOWN)));
    assert_eq!(
        driver.device(0).unwrap_err().to_string(),
        "cuInit failed with CUDA_ERROR_UNKNOWN (999)"
    );
    Ok(())
}

#[test]
fn the_wsl_folder_is_tried_and_named() {
    // A machine with a driver has no error to show. `driver.rs` tests the search itself.
    if let Err(error @ Error::LibraryNotFound { .. }) = Driver::load() {
        assert!(error.to_string().contains("/usr/lib/wsl/lib/libcuda.so.1"), "{error}");
    }
}
