"""What the package's tests share. They run on `ferry.default_device()`."""

import importlib.util
import os
import subprocess
import sys
import textwrap
import unittest
import warnings
from pathlib import Path
from typing import Any

import ferry

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
LLAMA = FIXTURES / "language/llama"

with warnings.catch_warnings():
    warnings.simplefilter("ignore", ferry.FerryWarning)
    DEVICE = ferry.default_device()


def onnx_file(name: str) -> Path:
    return FIXTURES / f"python/{name}.onnx"


def load(name: str, **options: Any) -> ferry.Model:
    return ferry.load(onnx_file(name), DEVICE, **options)


def needs(module: str) -> Any:
    return unittest.skipUnless(importlib.util.find_spec(module), f"{module} is not installed")


def python(*arguments: object, **variables: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | variables
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)


def program(text: str, *arguments: object, **variables: str) -> subprocess.CompletedProcess[str]:
    return python("-c", textwrap.dedent(text), *arguments, **variables)


def command(*arguments: object, **variables: str) -> subprocess.CompletedProcess[str]:
    return python("-m", "ferry", *arguments, **variables)
