"""The doctor, the settings, warnings and the command."""

import json
import os
import signal
import subprocess
import sys
import unittest

import numpy as np
from support import DEVICE, command, load, onnx_file, program

import ferry


class Machine(unittest.TestCase):
    def test_the_doctor_says_what_the_command_does(self) -> None:
        report, expected = ferry.doctor(), json.loads(command("doctor", "--json").stdout)
        self.assertEqual(report["version"], ferry.__version__)
        self.assertEqual(list(report["devices"]), ferry.devices())
        self.assertEqual(report["default_device"], DEVICE)
        for name, extension in expected["extensions"].items():
            self.assertEqual(report["extensions"][name]["functional"], extension["functional"])
        self.assertIn("\nExtensions\n", ferry.doctor_report())

    def test_settings_reach_the_library(self) -> None:
        self.assertRaisesRegex(ferry.Error, "not -1", ferry.set_threads, -1)
        self.assertRaisesRegex(ferry.Error, "not -2", ferry.set_workspace_limit, -2)
        ferry.set_find_nan(True)
        self.addCleanup(ferry.set_find_nan, False)
        infinite = np.full((1, 2), np.inf, "f4")
        with self.assertRaisesRegex(ferry.Error, "NaN"):
            load("both").run({"a": infinite, "b": infinite[0]})

    def test_a_warning_is_pythons_and_blames_the_caller(self) -> None:
        text = "import ferry, sys\nferry.load(sys.argv[1])"
        no_gpu = {"FERRY_DISABLE": "cuda,vulkan,opencl", "FERRY_DEVICE": "", "FERRY_QUIET": ""}
        warned = program(text, onnx_file("echo"), **no_gpu)
        self.assertEqual(warned.returncode, 0)
        self.assertRegex(warned.stderr, "^<string>:2: FerryWarning: .*CPU")
        self.assertEqual(program(text, onnx_file("echo"), PYTHONWARNINGS="ignore").stderr, "")
        raised = program(text, onnx_file("echo"), PYTHONWARNINGS="error", **no_gpu)
        self.assertRegex(raised.stderr, "\nferry.FerryWarning: ")

    def test_every_public_name_exists(self) -> None:
        self.assertEqual([name for name in ferry.__all__ if not hasattr(ferry, name)], [])
        self.assertFalse(hasattr(ferry, "no_such_name"))


class Command(unittest.TestCase):
    def test_has_the_programs_statuses(self) -> None:
        self.assertIn(ferry.__version__, command("--version").stdout)
        self.assertEqual(command("run", "absent.onnx").returncode, 1)
        self.assertEqual(command("--no-such-option").returncode, 2)

    def test_starts_without_loading_the_library(self) -> None:
        text = "import ferry.__main__; print(open('/proc/self/maps').read())"
        maps = program(text).stdout
        self.assertIn("libc", maps)
        self.assertNotIn("libgomp", maps)

    def test_ends_quietly_when_nobody_reads(self) -> None:
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        ended = subprocess.run([sys.executable, "-m", "ferry", "--help"], stdout=writer)
        self.assertEqual(ended.returncode, -signal.SIGPIPE)
