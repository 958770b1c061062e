#!/usr/bin/env python3
"""Compares `ferry run` with ONNX Runtime on the CPU: outputs, time, and memory for loading.

    scripts/peers/compare_onnx.py FOLDER [--only TEXT] [--time] [--threads N] [--ferry PATH]

Every .onnx file in the folder is run on random inputs at several sizes; export_onnx_models.py makes
such a folder. With --time the outputs compared are those of the compiled model, and each runtime
takes its turn --rounds times, of which the fastest counts. Needs numpy and onnxruntime, and GNU
time. Exits with 1 if an output differs by more than 1e-4 of the largest.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

Arrays = dict[str, np.ndarray]

# The sizes of each input's first open axis, and of its others.
TEXT_SIZES = [(1, 128), (8, 128), (1, 7), (3, 33), (2, 512)]
IMAGE_SIZES = [(1, 224), (8, 224)]
TOLERANCE = 1e-4


def random_inputs(session: onnxruntime.InferenceSession, batch: int, length: int) -> Arrays:
    random = np.random.default_rng(0)
    inputs = {}
    for port in session.get_inputs():
        open_sizes = [batch] + [length] * len(port.shape)
        shape = [n if isinstance(n, int) else open_sizes.pop(0) for n in port.shape]
        if "int64" not in port.type:
            inputs[port.name] = random.normal(size=shape).astype(np.float32)
        elif "mask" in port.name:  # Each row is padded a little more than the one before.
            inputs[port.name] = (np.arange(length) < length - np.arange(batch)[:, None]).astype("q")
        else:
            inputs[port.name] = random.integers(2 if "type" in port.name else 1000, size=shape)
    return inputs


def run_ferry(options: argparse.Namespace, model: Path, inputs: Arrays) -> tuple[Arrays, dict]:
    with tempfile.TemporaryDirectory() as folder:
        command = [options.ferry, "run", model, "--device", "cpu", "--json"]
        for number, (name, array) in enumerate(inputs.items()):
            np.save(f"{folder}/{number}.npy", array)
            command += ["--input", f"{name}={folder}/{number}.npy"]
        command += ["--out", f"{folder}/y.npz"] + ["--time"] * options.time
        environment = os.environ | {"OMP_NUM_THREADS": str(options.threads)}
        report = json.loads(subprocess.check_output(command, env=environment))
        return dict(np.load(f"{folder}/y.npz")), report


def runtime_ms(session: onnxruntime.InferenceSession, inputs: Arrays) -> float:
    """As `ferry run --time` does: the median of five rounds of about 0.3 s, after a warm-up."""

    def seconds_per_run(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            session.run(None, inputs)
        return (time.perf_counter() - start) / runs

    runs = max(3, int(0.3 / seconds_per_run(3)))
    return 1e3 * statistics.median(seconds_per_run(runs) for _ in range(5))


def difference(found: np.ndarray, expected: np.ndarray) -> float:
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return np.inf
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def peak_bytes(*command: str | Path) -> int:
    report = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
    return 1024 * int(report.stderr.split()[-1])


def compare(options: argparse.Namespace, model: Path) -> bool:
    size = sum(file.stat().st_size for file in model.parent.glob(model.name + "*"))
    loading = peak_bytes(options.ferry, "run", model) - peak_bytes(options.ferry, "--version")
    print(f"{model.name}: {size / 1e6:.0f} MB, and loading takes {loading / size:.2f} of that")

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    agrees = True
    sizes = TEXT_SIZES if "int64" in session.get_inputs()[0].type else IMAGE_SIZES
    for batch, length in sizes[: options.sizes]:
        inputs = random_inputs(session, batch, length)
        ours, theirs = [], []
        for _ in range(options.rounds if options.time else 1):
            found, report = run_ferry(options, model, inputs)
            if options.time:
                ours.append(report["ms"])
                theirs.append(runtime_ms(session, inputs))
        expected = zip(names, session.run(None, inputs), strict=True)
        worst = np.max([difference(found[name], array) for name, array in expected])
        agrees &= bool(worst <= TOLERANCE)
        line = f"  {str(list(next(iter(inputs.values())).shape)):18} differs by {worst:.1e}"
        if options.time:
            line += (
                f"  {min(ours):8.2f} ms against {min(theirs):8.2f}: {min(ours) / min(theirs):.2f}"
            )
        print(line, flush=True)
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="take the files whose names hold this")
    parser.add_argument("--sizes", type=int, help="take only the first so many sizes")
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--ferry", default=Path(__file__).parents[2] / "build/bin/ferry")
    options = parser.parse_args()
    models = [path for path in sorted(options.folder.glob("*.onnx")) if options.only in path.name]
    if not models:
        sys.exit(f"There is no such .onnx file in {options.folder}.")
    sys.exit(0 if all([compare(options, model) for model in models]) else 1)


if __name__ == "__main__":
    main()
