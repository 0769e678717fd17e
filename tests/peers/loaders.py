"""Times other loaders of a safetensors file, for the benchmark.

Usage: loaders.py PATH cached|cold. It prints a JSON object with the seconds of each round, for each loader in
the fastest of its settings. A round runs from opening the file until the device has every tensor.
"""

import gc
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection

import torch

DEVICE: str = "cuda:0"
ROUNDS: dict[str, int] = {"cached": 5, "cold": 3}
PATIENCE_SECONDS: int = 30

Tensors = dict[str, torch.Tensor]
# What a load puts on the stack is closed after its time has been taken.
Load = Callable[[str, ExitStack], Tensors]


def safetensors_whole() -> Load:
    from safetensors.torch import load_file

    return lambda path, _: load_file(path, device=DEVICE)


def safetensors_prefetch(threads: int) -> Load:
    import safetensors

    def load(path: str, stack: ExitStack) -> Tensors:
        file = stack.enter_context(safetensors.safe_open(path, "pt", DEVICE, backend="pread"))
        return dict(iter(stack.enter_context(file.prefetch(threads=threads))))

    return load


def instanttensor(backends: list[str], copy: bool = True, io_depth: int | None = None) -> Load:
    # It then keeps its pinned memory from load to load, as a mover does.
    os.environ["INSTANTTENSOR_CACHE_BUFFER"] = "1"
    from instanttensor import Backend, safe_open

    def load(path: str, stack: ExitStack) -> Tensors:
        # Without a copy of each tensor, its buffer on the device must hold them all.
        buffer_size = None if copy else os.path.getsize(path)
        file = safe_open(
            path,
            "pt",
            DEVICE,
            backend=[Backend[name] for name in backends],
            copy=copy,
            buffer_size=buffer_size,
            io_depth=io_depth,
        )
        return dict(stack.enter_context(file).tensors())

    return load


def fastsafetensors(is_direct: bool, threads: int, buffer_mib: int) -> Load:
    os.environ["FASTSAFETENSORS_ODIRECT"] = "1" if is_direct else "0"
    from fastsafetensors import SafeTensorsFileLoader
    from fastsafetensors.copier import nogds

    # Only a toolkit has the unversioned name that it asks for.
    runtime = f"libcudart.so.{str(torch.version.cuda).split('.')[0]}"
    nogds.resolve_runtime_lib_name = lambda *_: runtime
    loader = SafeTensorsFileLoader(None, DEVICE, bbuf_size_kb=buffer_mib << 10, max_threads=threads, nogds=True)

    def load(path: str, stack: ExitStack) -> Tensors:
        stack.callback(loader.reset)
        loader.add_filenames({0: [path]})
        files = loader.copy_files_to_device()
        stack.callback(files.close)
        return {name: files.get_tensor(name) for name in loader.get_keys()}

    return load


SETTINGS: dict[str, dict[str, list[Callable[[], Load]]]] = {
    "cached": {
        "fastsafetensors": [partial(fastsafetensors, False, 12, 48), partial(fastsafetensors, False, 16, 16)],
        "instanttensor": [
            partial(instanttensor, ["MMAP"]),
            partial(instanttensor, ["MMAP"], copy=False),
            partial(instanttensor, ["URING_BUFFERED"]),
        ],
        "safetensors": [partial(safetensors_prefetch, 12), partial(safetensors_prefetch, 8), safetensors_whole],
    },
    "cold": {
        "fastsafetensors": [partial(fastsafetensors, True, 16, 128)],
        # Its default depth would pin twice the file's size.
        "instanttensor": [partial(instanttensor, ["URING", "AIO"], io_depth=32)],
        "safetensors": [partial(safetensors_prefetch, 12)],
    },
}


def evict(path: str) -> None:
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def check(path: str, tensors: Tensors) -> None:
    """Compares the last bytes of each tensor with the file's."""
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            count = min(end - start, 4096)
            found = tensors[name].view(torch.uint8).flatten()[end - start - count :].cpu().numpy().tobytes()
            if found != os.pread(file.fileno(), count, data_start + end - count):
                raise ValueError(f"tensor {name} has the wrong bytes")


def time_rounds(setting: Callable[[], Load], path: str, state: str, answers: Connection) -> None:
    """The first round warms up and is checked, and its time is dropped."""
    torch.zeros(1, device=DEVICE)
    load, times = setting(), list[float]()
    gc.disable()
    for _ in range(1 + ROUNDS[state]):
        if state == "cold":
            evict(path)
        with ExitStack() as stack:
            torch.cuda.synchronize()
            start = time.perf_counter()
            tensors = load(path, stack)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
            if len(times) == 1:
                check(path, tensors)
            del tensors
        gc.collect(1)
    answers.send(times[1:])


def in_own_process(setting: Callable[[], Load], path: str, state: str) -> list[float]:
    """Some settings are read on import, and a loader that crashes or hangs should cost only its own row."""
    context = multiprocessing.get_context("fork")
    answers, theirs = context.Pipe(duplex=False)
    child = context.Process(target=time_rounds, args=(setting, path, state, theirs))
    child.start()
    theirs.close()
    try:
        if answers.poll(PATIENCE_SECONDS):
            return answers.recv()
    except EOFError:
        pass
    finally:
        child.kill()
        child.join()
    print(f"absent: {setting}", file=sys.stderr)
    return []


def main() -> None:
    path, state = sys.argv[1:]
    # The loaders' own output must not mix with the answer.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    fastest: dict[str, list[float]] = {}
    for loader, settings in SETTINGS[state].items():
        timed = filter(None, (in_own_process(setting, path, state) for setting in settings))
        fastest[loader] = min(timed, key=statistics.median, default=[])
    print(json.dumps(fastest), file=answer, flush=True)


main()
