"""Times PyTorch for the benchmark. Each line of input is a request, and gets a list of seconds."""

import json
import sys
import time
from typing import Any, Callable

import torch

TYPES: dict[int, torch.dtype] = {
    1: torch.uint8,
    2: torch.float16,
    4: torch.float32,
    8: torch.float64,
    16: torch.complex128,
}
NUMBERS: dict[str, torch.dtype] = {"u8": torch.uint8, "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
ROUNDS: int = 21


def timed(run: Callable[[], object], rounds: int) -> list[float]:
    """The first round warms up, and is dropped."""
    stream, times = torch.cuda.current_stream(), []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        run()
        stream.synchronize()
        times.append(time.perf_counter() - start)
    return sorted(times[1:])


def view(layout: dict[str, Any], element: int | str, on_host: bool) -> torch.Tensor:
    shape, strides, offset = layout["shape"], layout["strides"], layout["offset"]
    if isinstance(element, int) and element not in TYPES:
        # An element such as a pixel is a last axis of 3.
        shape, strides, offset = shape + [3], [3 * it for it in strides] + [1], 3 * offset
        element //= 3
    end = offset + 1 + sum((n - 1) * stride for n, stride in zip(shape, strides))
    device = "cpu" if on_host else "cuda"
    dtype = TYPES[element] if isinstance(element, int) else NUMBERS[element]
    memory = torch.empty(end, dtype=dtype, device=device, pin_memory=on_host)
    # The other contenders move random bytes, and zeros can be faster.
    memory.view(torch.uint8).random_()
    return memory.as_strided(shape, strides, offset)


def copy(request: dict[str, Any]) -> list[float]:
    elements = request.get("types") or [request["element_bytes"]] * 2
    source, target = map(view, request["layouts"], elements, request["on_host"])
    ways = [lambda: target.copy_(source, non_blocking=True)]
    if not source.is_cuda:
        # This keeps the strides over the link, and reorders on the device.
        ways.append(lambda: target.copy_(source.to("cuda", non_blocking=True)))
    return min((timed(way, ROUNDS) for way in ways), key=lambda times: times[ROUNDS // 2])


def compiled(request: dict[str, Any]) -> list[float]:
    """The kernel that torch.compile tunes to pack the source, replayed in a graph."""
    source = view(request["layouts"][0], request["element_bytes"], on_host=False)
    torch.compiler.reset()
    options: dict[str, Any] = {"max_autotune_pointwise": True}
    pack = torch.compile(lambda strided: strided.contiguous(), dynamic=False, fullgraph=True, options=options)
    if not pack(source).is_contiguous():
        raise RuntimeError("the compiled function does not pack its source")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        pack(source)
    return timed(graph.replay, ROUNDS)


def try_compiled(request: dict[str, Any]) -> list[float]:
    """Compiling needs Triton and a C compiler, which the other contender does not."""
    try:
        return compiled(request)
    except RuntimeError as error:
        print(f"compiled is absent from {request}: {error}", file=sys.stderr)
        return []


def main() -> None:
    with torch.cuda.stream(torch.cuda.Stream()):
        print("[]", flush=True)
        for line in sys.stdin:
            request = json.loads(line)
            times = try_compiled(request) if request.get("compiled") else copy(request)
            print(json.dumps(times), flush=True)


main()
