//! A library through which Python hands `float32` tensors to Rust and takes them back, by DLPack.
//!
//! ```sh
//! cargo build --release -p cuda-attr --features dlpack --example dlpack_bridge
//! python3 cuda-attr/examples/dlpack_bridge/round_trip.py target/release/examples/libdlpack_bridge.so
//! ```
//!
//! The script loads it with `ctypes`, so that the example needs no binding crate. A function that fails returns
//! null, and `bridge_error` then says why.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::ptr;
use std::sync::LazyLock;

use cuda_attr::dlpack::{Consumer, ManagedTensor, Tensor, stream_argument};
use cuda_attr::{AccessOrder, Driver, Layout, Policy, Result, Stream};

static STREAM: LazyLock<Result<Stream>> =
    LazyLock::new(|| Ok(Driver::load()?.device(0)?.new_stream()?.with_policy(Policy::Compatible)));

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// Runs `body` with the bridge's stream, and keeps its error for `bridge_error`.
fn with_stream<R>(body: impl FnOnce(&Stream) -> Result<R>) -> Option<R> {
    let result = STREAM.as_ref().map_err(Clone::clone).and_then(body);
    result.map_err(|error| LAST_ERROR.set(CString::new(error.to_string()).unwrap_or_default())).ok()
}

/// The message of this thread's last failure. It is valid until the next one.
#[unsafe(no_mangle)]
pub extern "C" fn bridge_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

/// The `stream` to pass to a producer's `__dlpack__`, or 0 if there is no GPU.
#[unsafe(no_mangle)]
pub extern "C" fn bridge_stream() -> i64 {
    with_stream(|stream| Ok(stream_argument(stream))).unwrap_or(0)
}

/// Takes over the tensor in a producer's capsule.
///
/// # Safety
///
/// `pointer` must be a tensor of the stated form, which its producer has ordered before `bridge_stream`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bridge_import(
    pointer: *mut c_void,
    is_versioned: bool,
) -> Option<Box<Tensor<f32>>> {
    // SAFETY: the caller hands over the tensor, and leaves its memory alone while we use it.
    with_stream(|stream| unsafe {
        let managed = if is_versioned {
            ManagedTensor::from_versioned(pointer)?
        } else {
            ManagedTensor::from_legacy(pointer)?
        };
        Ok(Box::new(Tensor::import(managed, stream)?))
    })
}

/// Queues a copy of a tensor of any strides into a new, row-major one on the device.
#[unsafe(no_mangle)]
pub extern "C" fn bridge_pack(source: &Tensor<f32>) -> Option<Box<Tensor<f32>>> {
    with_stream(|stream| {
        let rows = Layout::contiguous(source.layout().shape())?;
        let mut packed = stream.device().alloc(rows.shape().iter().product())?;
        source.view().copy_strided_to(
            &mut packed,
            source.layout(),
            rows,
            stream,
            AccessOrder::Any,
        )?;
        Ok(Box::new(Tensor::new(packed, rows)?))
    })
}

/// Answers `__dlpack_device__`.
#[unsafe(no_mangle)]
pub extern "C" fn bridge_device(tensor: &Tensor<f32>, device_type: &mut u32, device_id: &mut i32) {
    (*device_type, *device_id) = tensor.device();
}

/// Gives a tensor away, as the pointer for a capsule.
///
/// # Safety
///
/// `consumer_stream` must be the `stream` that a consumer passed to `__dlpack__`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bridge_export(
    tensor: Box<Tensor<f32>>,
    consumer_stream: i64,
    is_versioned: bool,
) -> *mut c_void {
    let exported = with_stream(|stream| {
        // SAFETY: the consumer keeps its stream alive during this call.
        let consumer = unsafe { Consumer::from_argument(stream.device(), Some(consumer_stream)) }?;
        Ok(if is_versioned {
            tensor.export(&consumer)?
        } else {
            tensor.export_legacy(&consumer)?
        })
    });
    exported.map_or(ptr::null_mut(), ManagedTensor::into_raw)
}

/// Drops a tensor that was not exported.
#[unsafe(no_mangle)]
pub extern "C" fn bridge_drop(_tensor: Option<Box<Tensor<f32>>>) {}
