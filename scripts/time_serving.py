#!/usr/bin/env python3
"""Serves requests of changing sizes from Python on the CPU, and prints the time and memory.

    PYTHONPATH=build/lib/python scripts/time_serving.py

It needs PyTorch, torchvision, ONNX Runtime and huggingface_hub. Each figure comes from a process
of its own, with empty caches.
"""

import concurrent.futures
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy

import ferry

Request = list[Any]
ROUNDS = 5


def server(is_ferry: bool, path: str, threads: int = 0) -> Callable[[Request], object]:
    """ferry's, or ONNX Runtime's. 0 threads means all."""
    if not is_ferry:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options)
        names = [port.name for port in session.get_inputs()]
        return lambda request: session.run(None, dict(zip(names, request, strict=True)))
    ferry.set_threads(threads)
    model = ferry.load(path, "cpu")
    names = [port.name for port in model.inputs]
    return lambda request: model.run(dict(zip(names, request, strict=True)))


def sentences() -> list[Request]:
    random = numpy.random.default_rng(0)
    tokens = [random.integers(1000, 30000, (1, length)) for length in random.integers(8, 257, 100)]
    return [[ids, numpy.ones_like(ids), numpy.zeros_like(ids)] for ids in tokens]


def two_passes(is_ferry: bool, path: str) -> tuple[float, float, float]:
    """The seconds of each, and the most that a request but the first took over its later time."""
    serve = server(is_ferry, path)

    def seconds(request: Request) -> float:
        start = time.perf_counter()
        serve(request)
        return time.perf_counter() - start

    cold, warm = ([seconds(request) for request in sentences()] for _ in range(2))
    return sum(cold), sum(warm), max(a / b for a, b in zip(cold[1:], warm[1:], strict=True))


def requests_a_second(path: str, callers: int) -> float:
    serve, requests = server(True, path, threads=1), sentences()
    serve(requests[0])
    start = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(callers) as pool:
        list(pool.map(serve, requests))
    return len(requests) / (time.perf_counter() - start)


def peak_megabytes(path: str, shapes: list[tuple[int, ...]]) -> float:
    """Beyond what Python and NumPy hold."""

    def status(name: str) -> float:
        words = Path("/proc/self/status").read_text().split()
        return int(words[words.index(name) + 1]) * 1024 / 1e6

    before = status("VmRSS:")
    serve = server(True, path)
    ones = numpy.ones(max(map(math.prod, shapes)), numpy.float32)
    for shape in shapes:
        serve([ones[: math.prod(shape)].reshape(shape)])
    return status("VmHWM:") - before


def export(folder: str) -> None:
    import torch
    import torchvision

    for name, network, shape, axes in [
        ("resnet18", torchvision.models.resnet18(), (1, 3, 224, 224), {2: "height", 3: "width"}),
        ("conv", torch.nn.Conv1d(128, 128, 11, padding=5), (1, 128, 100), {2: "length"}),
    ]:
        options = {"input_names": ["x"], "dynamic_axes": {"x": axes}, "dynamo": False}
        torch.onnx.export(network.eval(), (torch.ones(shape),), f"{folder}/{name}.onnx", **options)


def alone(work: Callable[..., Any], *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FERRY_CACHE_DIR"] = cache
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(work, arguments)


def main() -> None:
    from huggingface_hub import hf_hub_download

    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    rounds = [[alone(two_passes, side, minilm) for side in (True, False)] for _ in range(ROUNDS)]
    for name, runs in zip(("ferry", "ONNX Runtime"), zip(*rounds, strict=True), strict=True):
        cold, warm, worst = map(statistics.median, zip(*runs, strict=True))
        print(f"MiniLM, {name}: {cold:.2f} s, then {warm:.2f} s; at worst {worst:.1f} times warm")
    rates = [[alone(requests_a_second, minilm, n) for n in (1, 2)] for _ in range(ROUNDS)]
    one, two = map(statistics.median, zip(*rates, strict=True))
    print(f"MiniLM, one caller and two: {one:.1f} and {two:.1f} requests a second, {two / one:.2f}")

    random = numpy.random.default_rng(0)
    pictures = [(1, 3, height, width) for height, width in random.integers(160, 481, (100, 2))]
    sounds = [(1, 128, length) for length in random.integers(10_000, 80_000, 100)]
    with tempfile.TemporaryDirectory() as folder:
        alone(export, folder)
        for name, shapes in (("resnet18", pictures), ("conv", sounds)):
            cases = (shapes, [max(shapes, key=math.prod)])
            every, largest = (alone(peak_megabytes, f"{folder}/{name}.onnx", c) for c in cases)
            print(
                f"{name}: {every:.0f} MB, and {largest:.0f} for the largest, {every / largest:.2f}"
            )


if __name__ == "__main__":
    main()
