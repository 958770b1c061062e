#!/usr/bin/env python3
"""Runs published ONNX models on the CPU in ferry and in a peer, in turn and with the same threads.

    scripts/peers/compare_published.py FOLDER [CASE...] [--bf16] [--rounds N] [--ferry PATH]

fetch_published_models.py fills the folder. The peer is ONNX Runtime, or with --bf16 OpenVINO. Each
turn is a new process, and the figures are medians over the rounds.

- differs: the norm of the outputs' difference, over that of the peer's. For ONNX Runtime it is
  followed by the same between that with and without its optimiser.
- ms: by the method of `ferry run --time`.
- first: seconds from starting the process to the first answer, ferry's with empty caches. They are
  followed by the part of the peer's that comes after starting Python and importing the library.
- MB: the peak of ferry's process while it is timed. That needs GNU time.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

Arrays = dict[str, np.ndarray]
Run = Callable[[], list[np.ndarray]]


def runtime(model: Path, inputs: Arrays, threads: int, optimises: bool = True) -> Run:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    if not optimises:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def openvino_in_bf16(model: Path, inputs: Arrays, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(x.shape) for name, x in inputs.items()})
    settings = {"INFERENCE_PRECISION_HINT": "bf16", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())


def peers_turn(model: Path, inputs: Arrays, threads: int, bf16: bool, started: float) -> tuple:
    """The time, that to the first answer, the outputs, and that to it from the end of importing."""
    __import__("openvino" if bf16 else "onnxruntime")
    imported = time.monotonic()
    run = openvino_in_bf16(model, inputs, threads) if bf16 else runtime(model, inputs, threads)
    outputs = [np.array(y) for y in run()]
    answered = time.monotonic()

    def seconds_per_run(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            run()
        return (time.perf_counter() - start) / runs

    seconds_per_run(4)
    runs = max(3, int(0.3 / seconds_per_run(3)))
    ms = 1e3 * median(seconds_per_run(runs) for _ in range(5))
    return ms, answered - started, outputs, answered - imported


def ferrys_turn(options: argparse.Namespace, model: Path, inputs: Arrays) -> tuple:
    """The time, that to the first answer, the outputs and the megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        command = [options.ferry, "run", model, "--device", "cpu", "--json"]
        command += ["--out", f"{folder}/y.npz"] + ["--dtype", "bf16"] * options.bf16
        for number, (name, array) in enumerate(inputs.items()):
            np.save(f"{folder}/{number}.npy", array)
            command += ["--input", f"{name}={folder}/{number}.npy"]
        settings = {"OMP_NUM_THREADS": str(options.threads), "FERRY_CACHE_DIR": f"{folder}/cache"}
        how: dict = {"env": os.environ | settings, "capture_output": True, "check": True}
        start = time.perf_counter()
        subprocess.run(command, **how)
        first = time.perf_counter() - start
        timed = subprocess.run(["time", "-f", "%M", *command, "--time"], **how)
        outputs = list(np.load(f"{folder}/y.npz").values())
        return json.loads(timed.stdout)["ms"], first, outputs, int(timed.stderr.split()[-1]) / 977


def difference(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The largest among the outputs."""
    return max(
        float(np.linalg.norm(a - b.astype("d")) / np.linalg.norm(b))
        if a.shape == b.shape
        else np.inf
        for a, b in zip(found, expected, strict=True)
    )


def compare(options: argparse.Namespace, case: str) -> float:
    model = options.folder / f"{case.split('@')[0]}.onnx"
    inputs = dict(np.load(options.folder / f"{case}.npz"))
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(ferrys_turn(options, model, inputs))
        turn = (model, inputs, options.threads, options.bf16, time.monotonic())
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            theirs.append(pool.apply(peers_turn, turn))
    ratio = median(a[0] / b[0] for a, b in zip(ours, theirs, strict=True))
    line = f"{case:17} differs {difference(ours[0][2], theirs[0][2]):.1e}"
    if not options.bf16:
        line += (
            f" ({difference(runtime(model, inputs, options.threads, False)(), theirs[0][2]):.1e})"
        )
    ms, first = ([median(turn[i] for turn in side) for side in (ours, theirs)] for i in (0, 1))
    line += f"  ms {ms[0]:7.2f} {ms[1]:7.2f} {ratio:.2f}  first {first[0]:.3f} {first[1]:.3f}"
    line += f" ({median(turn[3] for turn in theirs):.3f})"
    print(f"{line}  MB {max(turn[3] for turn in ours):.0f}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--ferry", default=Path(__file__).parents[2] / "build/bin/ferry")
    options = parser.parse_intermixed_args()
    cases = options.cases or sorted(path.stem for path in options.folder.glob("*.npz"))
    print(f"geometric mean {geometric_mean([compare(options, case) for case in cases]):.2f}")


if __name__ == "__main__":
    main()
