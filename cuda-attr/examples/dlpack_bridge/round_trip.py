"""Hands strided tensors of PyTorch and CuPy to Rust, which packs them and hands them back.

Usage: python3 round_trip.py PATH_OF_LIBDLPACK_BRIDGE
"""

from __future__ import annotations

import ctypes
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int32, c_int64, c_uint32, c_void_p, py_object
from typing import Any, Callable

import cupy
import torch

# A capsule keeps a pointer to its name, so these must live as long as the process.
VERSIONED, LEGACY = b"dltensor_versioned", b"dltensor"
USED = {VERSIONED: b"used_dltensor_versioned", LEGACY: b"used_dltensor"}

library = ctypes.CDLL(sys.argv[1])


def declare(owner: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    function = owner[name]
    function.restype, function.argtypes = result, arguments
    return function


capsule_new = declare(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
capsule_name = declare(ctypes.pythonapi, "PyCapsule_GetName", c_char_p, py_object)
capsule_rename = declare(ctypes.pythonapi, "PyCapsule_SetName", c_int, py_object, c_char_p)
capsule_pointer = declare(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
bridge_error = declare(library, "bridge_error", c_char_p)
bridge_stream = declare(library, "bridge_stream", c_int64)
bridge_import = declare(library, "bridge_import", c_void_p, c_void_p, c_bool)
bridge_pack = declare(library, "bridge_pack", c_void_p, c_void_p)
bridge_device = declare(library, "bridge_device", None, c_void_p, POINTER(c_uint32), POINTER(c_int32))
bridge_export = declare(library, "bridge_export", c_void_p, c_void_p, c_int64, c_bool)
bridge_drop = declare(library, "bridge_drop", None, c_void_p)


def checked(result: int | None) -> int:
    if not result:
        raise BufferError(bridge_error().decode())
    return result


class RustTensor:
    """A tensor that Rust holds. It can be exported once."""

    def __init__(self, handle: int) -> None:
        self.handle: int | None = handle

    @classmethod
    def take(cls, producer: Any, max_version: tuple[int, int] | None = (1, 0)) -> RustTensor:
        capsule = producer.__dlpack__(stream=checked(bridge_stream()), max_version=max_version)
        name = capsule_name(capsule)
        pointer = capsule_pointer(capsule, name)
        capsule_rename(capsule, USED[name])
        return cls(checked(bridge_import(pointer, name == VERSIONED)))

    def live_handle(self) -> int:
        if self.handle is None:
            raise BufferError("the tensor has been exported")
        return self.handle

    def packed(self) -> RustTensor:
        return RustTensor(checked(bridge_pack(self.live_handle())))

    def __dlpack_device__(self) -> tuple[int, int]:
        device_type, device_id = c_uint32(), c_int32()
        bridge_device(self.live_handle(), device_type, device_id)
        return device_type.value, device_id.value

    def __dlpack__(self, *, stream: int | None = None, max_version: tuple[int, int] | None = None, **_: Any) -> Any:
        is_versioned = max_version is not None and max_version[0] >= 1
        handle, self.handle = self.live_handle(), None
        pointer = checked(bridge_export(handle, 1 if stream is None else stream, is_versioned))
        # A real binding also gives the capsule a destructor, for the case that no consumer takes it.
        return capsule_new(pointer, VERSIONED if is_versioned else LEGACY, None)

    def __del__(self) -> None:
        bridge_drop(self.handle)


def pack_views_of_pytorch() -> None:
    whole = torch.arange(4 * 6 * 8, dtype=torch.float32, device="cuda").reshape(4, 6, 8)
    broadcast = whole[0, 0].expand(5, 8)
    for view in (whole, whole.permute(2, 0, 1), whole[1:, ::2, 3:7], broadcast, whole[1, 2, 3], whole[:0]):
        for max_version in ((1, 0), None):
            packed = torch.from_dlpack(RustTensor.take(view, max_version).packed())
            assert packed.is_contiguous() and torch.equal(packed, view)


def pack_views_of_cupy() -> None:
    whole = cupy.arange(4 * 6 * 8, dtype=cupy.float32).reshape(4, 6, 8)
    for view in (whole.transpose(2, 0, 1), whole[1:, ::2, 3:7], whole[::-1, :, ::-2]):
        packed = cupy.from_dlpack(RustTensor.take(view).packed())
        assert packed.flags.c_contiguous and cupy.array_equal(packed, view)


def pass_from_pytorch_to_cupy_without_a_copy() -> None:
    view = torch.rand(16, 32, device="cuda").T[3:]
    same = cupy.from_dlpack(RustTensor.take(view))
    assert same.data.ptr == view.data_ptr() and (same.get() == view.cpu().numpy()).all()


def keep_order_across_three_streams() -> None:
    source = torch.zeros(1 << 20, device="cuda")
    # The first launch of each kernel waits for the device, so the second round is the one that tests the order.
    for value in (1.0, 2.0):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            source.fill_(value)
            imported = RustTensor.take(source)
        with torch.cuda.stream(torch.cuda.Stream()):
            assert torch.from_dlpack(imported.packed()).eq(value).all().item()


def keep_the_producer_alive() -> None:
    before = torch.cuda.memory_allocated()
    imported = RustTensor.take(torch.ones(1 << 20, device="cuda"))
    assert torch.cuda.memory_allocated() == before + (4 << 20)
    del imported
    assert torch.cuda.memory_allocated() == before


def refuse_another_type() -> None:
    try:
        RustTensor.take(torch.ones(4, dtype=torch.bfloat16, device="cuda"))
    except BufferError as error:
        assert "bfloat16" in str(error), error
    else:
        raise AssertionError("bfloat16 was taken for float32")


for check in (
    pack_views_of_pytorch,
    pack_views_of_cupy,
    pass_from_pytorch_to_cupy_without_a_copy,
    keep_order_across_three_streams,
    keep_the_producer_alive,
    refuse_another_type,
):
    check()
    print("passed:", check.__name__.replace("_", " "))
