#!/usr/bin/env python3
"""Prints the median time of a call of a tiny model on the CPU, from C and from Python.

    PYTHONPATH=build/lib/python scripts/time_python_call.py

It needs the build that scripts/test makes, and NumPy. It times PyTorch's tensors if it has them.
"""

import importlib.util
import statistics
import subprocess
import timeit
from pathlib import Path
from typing import Any

import numpy

import ferry

ROOT = Path(__file__).resolve().parents[1]
MODEL = ROOT / "tests/fixtures/python/both.onnx"
CALLS = 20_000


def microseconds(x: Any) -> float:
    model = ferry.load(MODEL, "cpu")
    return 1e6 * statistics.median(
        timeit.repeat(lambda: model.run({"a": x}), number=1, repeat=CALLS)
    )


def main() -> None:
    from_c = float(subprocess.check_output([ROOT / "build/tests/time_c_call", MODEL, str(CALLS)]))
    print(f"C: {from_c:.1f} us")
    arrays: dict[str, Any] = {"NumPy": numpy.zeros((1, 2), "f4")}
    if importlib.util.find_spec("torch"):
        import torch

        arrays["PyTorch"] = torch.zeros(1, 2)
    for name, x in arrays.items():
        time = microseconds(x)
        print(f"{name}: {time:.1f} us, which is {time - from_c:.1f} more")


if __name__ == "__main__":
    main()
