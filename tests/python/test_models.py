"""ONNX files and trained runs."""

import json
import pickle
import tempfile
import unittest
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support import DEVICE, FIXTURES, LLAMA, command, load, onnx_file, program

import ferry

A = np.array([[1, 2], [3, 4]], "f4")


class Onnx(unittest.TestCase):
    def test_describes_itself(self) -> None:
        model = load("both")
        self.assertEqual(model.device, DEVICE)
        self.assertEqual(model.inputs, (ferry.Port("a", "f32", ("n", 2)),))
        self.assertEqual(model.optional_inputs, (ferry.Port("b", "f32", (2,)),))
        self.assertEqual([port.name for port in model.outputs], ["sum", "difference"])
        self.assertEqual(load("echo").inputs, (ferry.Port("x", None, None),))

    def test_takes_and_gives_by_name(self) -> None:
        model = load("both")
        outputs = model.run({"a": A})
        self.assertEqual(list(outputs), ["sum", "difference"])
        assert_array_equal(outputs["sum"], [[11, 22], [13, 24]])
        outputs = model.run({"b": A[0], "a": A}, ["difference"])
        self.assertEqual(list(outputs), ["difference"])
        assert_array_equal(outputs["difference"], [[0, 0], [2, 2]])
        self.assertEqual(list(model.run({"a": A}, "sum")), ["sum"])
        self.assertEqual(model.run({"a": A}, []), {})
        self.assertEqual(list(load("both", outputs=["difference"]).run({"a": A})), ["difference"])

    def test_a_cast_stays_inside(self) -> None:
        file = FIXTURES.parents[1] / "examples/five_garments.onnx"
        images = np.random.default_rng(0).random((3, 1, 28, 28), "f4")
        exact = ferry.load(file, DEVICE).run({"images": images})["logits"]
        f16, bf16 = ferry.load(file, DEVICE, dtype="f16"), ferry.load(file, DEVICE, dtype="bf16")
        for model, bits in ((f16, 11), (bf16, 8)):
            logits = model.run({"images": images})["logits"]
            self.assertEqual(logits.dtype, np.float32)
            assert_allclose(logits, exact, atol=8 * 2.0**-bits * abs(exact).max())
            # What was rounded to so many bits has none after them.
            assert_array_equal(np.frexp(logits)[0] * 2**bits % 1, 0)
        both = load("both", dtype="bf16").run({"a": A, "b": A[0]})
        self.assertEqual(both["sum"].dtype, np.float32)
        assert_array_equal(both["sum"], [[2, 4], [4, 6]])

    def test_the_manuals_program_runs(self) -> None:
        root = FIXTURES.parents[1]
        for page, ending in (("docs/python.md", ""), ("README.md", "print(logits.shape)")):
            text = (root / page).read_text().split("```python\n")[1].split("```")[0]
            ran = program(f"import os; os.chdir({str(root)!r})\n{text}{ending}")
            self.assertIn("(4, 5)", ran.stdout, ran.stderr)

    def test_each_failure_has_its_exception_and_names_its_cause(self) -> None:
        model, file = load("both"), onnx_file("both")
        lookup = load("lookup")
        cases = [
            (lambda: model.run({}), ferry.ShapeError, "a is missing"),
            (lambda: model.run({"a": A, "c": A}), ferry.ShapeError, "no input c"),
            (lambda: model.run({"a": A}, ["ratio"]), ferry.ShapeError, "sum, difference"),
            (lambda: model.run({"a": A.astype("f8")}), ValueError, r"a: f32 \[n, 2\], found f64"),
            (lambda: model.run({"a\0b": A}), ValueError, "null"),
            (lambda: model.run(A), TypeError, r"\{'a': ...\}"),  # type: ignore[arg-type]
            (lambda: lookup.run({"ids": np.array([3])}), ferry.ShapeError, "3"),
            (lambda: model.generate("a"), ferry.Error, "not a language model"),
            (lambda: model.predict("a.png"), ferry.Error, "ONNX"),
            (lambda: pickle.dumps(model), TypeError, "each process"),
            (lambda: ferry.load("some/absent.onnx", DEVICE), ferry.FileError, "some/absent.onnx"),
            (lambda: ferry.load("no_such_run"), OSError, "no file or folder no_such_run"),
            (lambda: ferry.load(__file__, DEVICE), ferry.FileError, "test_models.py"),
            (lambda: ferry.load(file, "tpu"), ferry.DeviceError, "tpu"),
            (lambda: ferry.load(file, quantize="q8"), ferry.Error, "`quantize` is for language"),
            (lambda: load("both", dtype="half"), ferry.Error, "f32, f16 or bf16"),
            (lambda: ferry.load(LLAMA, outputs=["y"]), ferry.Error, "`outputs` is for ONNX"),
        ]
        for action, kind, message in cases:
            with self.subTest(message), self.assertRaisesRegex(kind, message):
                action()
        assert_array_equal(lookup.run({"ids": np.array([2, 0])})["y"], [7, 5])


class TrainedRun(unittest.TestCase):
    def test_agrees_with_the_command(self) -> None:
        with tempfile.TemporaryDirectory(suffix=" é") as folder:
            table, run = Path(folder, "pets.csv"), Path(folder, "run")
            sizes = np.arange(60.0)
            rows = (f"{size},{size % 7},{'cat' if size < 30 else 'dog'}\n" for size in sizes)
            table.write_text("size,age,pet\n" + "".join(rows))
            device = ("--device", DEVICE)
            trained = command("train", table, "--label", "pet", "--out", run, *device)
            self.assertEqual(trained.returncode, 0, trained.stderr)
            printed = command("predict", run, table, "--top", 2, "--json", *device)
            expected = json.loads(printed.stdout)["predictions"]

            model = ferry.load(run, DEVICE)
            found = model.predict(table, top=2)
            self.assertEqual(model.predict([]), [])
            mistaken = command("predict", onnx_file("echo"), table, *device)
            self.assertIn("use ferry run", mistaken.stderr)
            with self.assertRaisesRegex(ferry.FileError, "absent.csv"):
                model.predict([table, "absent.csv"])

        self.assertEqual((model.classes, model.columns), (["cat", "dog"], ["size", "age"]))
        probabilities = model.run({"samples": np.stack([sizes, sizes % 7], 1)})["probabilities"]
        labels = [row["label"] for row in expected]
        self.assertEqual([row["top"][0]["label"] for row in found], labels)
        self.assertEqual([model.classes[i] for i in probabilities.argmax(1)], labels)
        for likeliest in (probabilities.max(1), [row["probability"] for row in found]):
            assert_allclose(likeliest, [row["probability"] for row in expected], atol=1e-5)
