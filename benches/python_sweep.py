"""Times the Python package at sizes that nothing is tuned to, and prints rows as `partita-bench --json` does.

Arrays are timed beside NumPy's on the CPU and PyTorch's on a GPU. Jobs with no peer compare the cost of each item
among many with its cost among few. A speedup above 1 means that the package is ahead.
"""

import argparse
import json
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from python_rows import Row, one_round, tiny_kernel

import partita

SIZES = [1, 777, 70_001, 1_234_567, 19_999_999, 1_500_000_001]
FEW, MANY, ROUNDS = 997, 50_021, 5
Body = Callable[[], object]


def row(case: str, ours: Body, baseline: str, theirs: Body, counts: tuple[int, int] = (1, 1)) -> Row:
    """The two sides take turns. `counts` holds how many items a call of each handles."""
    times = zip(*[(one_round(ours), one_round(theirs)) for _ in range(ROUNDS)], strict=True)
    value, peer = (statistics.median(side) * 1e6 / count for side, count in zip(times, counts, strict=True))
    figures = {"value": value, "baseline": baseline, "baseline_value": peer, "speedup": peer / value}
    return {"case": case, "unit": "us", **figures}


def peer_of(device: partita.Device, host: Any) -> tuple[str, dict[str, Body]]:
    """The jobs of `arrays` in the library that people would otherwise use. Each waits for its result."""
    if device.backend != "cuda":
        first, second = host.copy(), host.copy()
        pairs = {"upload": (first, host), "copy": (second, first), "download": (host, second)}
        copies: dict[str, Body] = {name: partial(np.copyto, *pair) for name, pair in pairs.items()}
        return "NumPy", copies | {"fill": partial(first.fill, 1), "upload to a new array": host.copy}
    import torch

    torch.cuda.set_device(device.ordinal)
    source, wait = torch.from_numpy(host), torch.cuda.synchronize
    first, second = source.cuda(), source.cuda()
    return "PyTorch", {
        "upload": lambda: first.copy_(source),
        "copy": lambda: (second.copy_(first), wait()),
        "download": lambda: source.copy_(second),
        "fill": lambda: (first.fill_(1), wait()),
        "upload to a new array": source.cuda,
    }


def arrays(device: partita.Device, size: int) -> Iterator[Row]:
    """Copies and fills, until the bytes have arrived."""
    stream, host = device.stream(), np.ones(size, np.uint8)
    first, second = stream.upload(host), stream.upload(host)

    def queued(operation: Body) -> None:
        operation()
        stream.synchronize()

    ours: dict[str, Body] = {
        "upload": partial(stream.upload, host, first),
        "copy": partial(queued, partial(stream.copy, first, second)),
        "download": partial(stream.download, second, host),
        "fill": partial(queued, partial(stream.fill, first, 1)),
        "upload to a new array": partial(stream.upload, host),
    }
    baseline, theirs = peer_of(device, host)
    yield from (row(f"{size} bytes, {name}", body, baseline, theirs[name]) for name, body in ours.items())


def operands(device: partita.Device) -> Iterator[Row]:
    """Launches and their wait, with three arrays that the call imports, beside three that were imported before."""
    stream, add, length = device.stream(), device.builtin("add"), 77
    given: dict[str, list[Any]] = {}
    if device.backend == "cpu":
        given["NumPy arrays"] = [np.ones(length, np.float32) for _ in range(3)]
        given["DLPack arrays"] = [array.view(np.recarray) for array in given["NumPy arrays"]]
    if device.backend in ("cpu", "cuda") and find_spec("torch"):
        import torch

        given["tensors"] = [torch.ones(length, device=device.id) for _ in range(3)]

    def launch(count: int, terms: list[Any]) -> None:
        for _ in range(count):
            stream.launch(add, 1, length, *terms, length)
        stream.synchronize()

    for name, terms in given.items():
        buffers = [partita.from_dlpack(term) for term in terms]
        for count in (1, FEW):
            ours, theirs = partial(launch, count, terms), partial(launch, count, buffers)
            yield row(f"{name}, {count} in a row", ours, "buffers", theirs, (count, count))


def threads(device: partita.Device) -> Iterator[Row]:
    """One burst of launches, dealt out to threads that have a stream each."""
    kernel, launches = tiny_kernel(device), 64 * 7 * 3 * 4

    def burst(count: int, stream: partita.Stream, word: partita.Buffer) -> None:
        for _ in range(count):
            stream.launch(kernel, 1, 1, word)
        stream.synchronize()

    streams = [device.stream() for _ in range(64)]
    words = [device.empty(1, "uint32") for _ in streams]
    with ThreadPoolExecutor(len(streams)) as pool:

        def deal(count: int) -> object:
            return list(pool.map(partial(burst, launches // count), streams[:count], words))

        for count in (3, 7, 64):
            yield row(f"{count} threads", partial(deal, count), "one thread", partial(deal, 1), (launches, launches))


def growth(device: partita.Device) -> Iterator[Row]:
    """Objects that are alive, or queued, all at once."""
    stream, share = device.stream(), device.share()

    def request() -> None:
        with share.urgent():
            pass

    def signal() -> partita.Point:
        point = partita.Timeline().at(1)
        stream.signal(point)
        return point

    def repeat(item: Body, count: int) -> None:
        _alive = [item() for _ in range(count)]
        stream.synchronize()

    items: dict[str, Body] = {
        "buffers": partial(device.empty, 77, "float32"),
        "imported arrays": lambda: partita.from_dlpack(np.empty(77)),
        "fills of dropped buffers": lambda: stream.fill(device.empty(77, "float32"), 1),
        "events": stream.record,
        "signals": signal,
        "requests": request,
    }
    for name, item in items.items():
        many, few = partial(repeat, item, MANY), partial(repeat, item, FEW)
        yield row(f"{MANY} {name}", many, f"each of {FEW}", few, (MANY, FEW))


def main() -> None:
    """Runs every sweep on one device."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", metavar="ID", help="such as cpu:0 [default: the first GPU, else cpu:0]")
    device = partita.device(parser.parse_args().device)
    sweeps = {
        "bytes": (found for size in SIZES for found in arrays(device, size)),
        "operands": operands(device),
        "threads": threads(device),
        "growth": growth(device),
    }
    rows = [{"name": f"python/sweep/{name}", "device": device.id} | one for name in sweeps for one in sweeps[name]]
    print(json.dumps({"rows": rows}, indent=2))


if __name__ == "__main__":
    main()
