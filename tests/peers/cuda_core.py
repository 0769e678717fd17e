"""Times cuda.core's batch for the benchmark. Each line of input is a request, and gets a list of seconds."""

import ctypes
import json
import os
import random
import sys
import time
from typing import Any

from cuda.bindings import driver
from cuda.core import Buffer, Device, Stream
from cuda.core.utils import copy_batch

ROUNDS: int = 7


def checked(result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(result[0])
    return result[-1]


def shuffled_blocks(start: int, count: int, size: int) -> tuple[list[int], list[Buffer]]:
    order = random.sample(range(count), count)
    return order, [Buffer.from_handle(start + index * size, size) for index in order]


def batch(stream: Stream, count: int, size: int, is_upload: bool) -> list[float]:
    """The lists of buffers are made beforehand, as the raw batch's arrays are. The first round warms up."""
    total, times = count * size, []
    host, device = int(checked(driver.cuMemAllocHost(total))), int(checked(driver.cuMemAlloc(total)))
    source, target = (host, device) if is_upload else (device, host)
    expected, found = os.urandom(total), ctypes.create_string_buffer(total)
    ctypes.memmove(found, expected, total)
    checked(driver.cuMemcpy(source, ctypes.addressof(found), total))
    checked(driver.cuCtxSynchronize())
    for _ in range(ROUNDS + 1):
        (reads, sources), (writes, targets) = (shuffled_blocks(start, count, size) for start in (source, target))
        start = time.perf_counter()
        copy_batch(stream, sources, targets)
        stream.sync()
        times.append(time.perf_counter() - start)
    checked(driver.cuMemcpy(ctypes.addressof(found), target, total))
    if any(found[to * size : (to + 1) * size] != expected[at * size : (at + 1) * size] for at, to in zip(reads, writes)):
        raise RuntimeError("cuda.core moved the wrong bytes")
    checked(driver.cuMemFreeHost(host))
    checked(driver.cuMemFree(device))
    return times[1:]


def main() -> None:
    device = Device(0)
    device.set_current()
    stream = device.create_stream()
    print("[]", flush=True)
    for line in sys.stdin:
        print(json.dumps(batch(stream, **json.loads(line))), flush=True)


main()
