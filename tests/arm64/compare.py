"""The Arm64 command, under qemu-user, against this machine's. scripts/test-arm64 runs it."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
X86: list[object] = [ROOT / "build/bin/ferry"]
ARM: list[object] = ["qemu-aarch64", ROOT / "build-arm64/bin/ferry"]


def result_of(*command: object) -> Any:
    ended = subprocess.run([*map(str, command), "--json"], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def on_both(*arguments: object) -> tuple[Any, Any]:
    arguments = (*arguments, "--device", "cpu")
    return result_of(*ARM, *arguments), result_of(*X86, *arguments)


class Agreement(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_it_has_neon_and_onednn_and_its_gpu_modules_load(self) -> None:
        report = result_of(*ARM, "doctor")
        self.assertIn("NEON", report["devices"]["cpu"])
        self.assertTrue(report["extensions"]["onednn"]["functional"])
        for name, extension in report["extensions"].items():
            if name != "mpi":
                self.assertNotIn("module", extension["reason"], name)

    def test_training_gives_the_same_loss_and_each_opens_the_others_files(self) -> None:
        random = np.random.default_rng(0)
        labels = np.arange(48) % 2
        pictures = random.integers(0, 128, (48, 8, 8)) + 100 * labels[:, None, None]
        data = self.scratch / "pictures.npz"
        np.savez_compressed(data, x=pictures.astype("u1"), y=labels)

        def train(command: list[object], folder: str, epochs: int, *more: str) -> Any:
            options = ["--epochs", epochs, "--device", "cpu", "--out", self.scratch / folder]
            return result_of(*command, "train", *more, *options)["epochs"]

        start = (str(data), "--model", "convnet", "--batch", "16")
        arm, x86 = train(ARM, "arm", 2, *start), train(X86, "x86", 2, *start)
        assert_allclose([e["loss"] for e in arm], [e["loss"] for e in x86], rtol=1e-3)
        for folder in ("arm", "x86"):
            answers = on_both("predict", self.scratch / folder, data)
            ours, theirs = ([p["probability"] for p in a["predictions"]] for a in answers)
            assert_allclose(ours, theirs, atol=1e-5)
        arm, x86 = train(ARM, "x86", 3, "--resume"), train(X86, "arm", 3, "--resume")
        assert_allclose(arm[-1]["loss"], x86[-1]["loss"], rtol=1e-3)

    def test_onnx_models_give_the_same(self) -> None:
        for name in ("attention-dynamo", "recurrent-opset14", "runtime-quantised", "unet-dynamo"):
            folder = FIXTURES / "exported" / name
            run = ["run", folder / "model.onnx", "--input", f"x={folder}/0/input_0.pb"]
            for command, file in ((ARM, "arm.npz"), (X86, "x86.npz")):
                result_of(*command, *run, "--device", "cpu", "--out", self.scratch / file)
            with np.load(self.scratch / "arm.npz") as arm, np.load(self.scratch / "x86.npz") as x86:
                self.assertEqual(arm.files, x86.files)
                for key in x86.files:
                    assert_allclose(arm[key], x86[key], rtol=1e-4, atol=1e-5, err_msg=name)

    def test_language_models_give_the_same(self) -> None:
        greedy = ("generate", FIXTURES / "language/llama", "bc", "--temperature", 0)
        for more in ((), ("--dtype", "bf16"), ("--quantize", "q8"), ("--quantize", "q4")):
            arm, x86 = on_both(*greedy, "--max-tokens", 6, *more)
            self.assertEqual(arm["ids"], x86["ids"], more)
        arm, x86 = on_both("embed", FIXTURES / "language/sentences", "a", "bc d")
        assert_allclose(arm["embeddings"], x86["embeddings"], atol=1e-5)


if __name__ == "__main__":
    unittest.main(verbosity=2)
