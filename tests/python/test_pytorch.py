"""PyTorch's tensors, on the CPU and on CUDA."""

import contextlib
import unittest
from typing import Any

from support import DEVICE, load, needs

import ferry

with contextlib.suppress(ImportError):
    import torch


@needs("torch")
class Tensors(unittest.TestCase):
    place = "cpu"

    def assert_same(self, found: Any, expected: Any) -> None:
        torch.testing.assert_close(found, expected, rtol=0, atol=0)

    def test_every_dtype_and_layout_crosses(self) -> None:
        model = load("twice")
        for dtype in "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool".split():
            x = torch.arange(12, device=self.place).reshape(3, 4).to(getattr(torch, dtype))
            for view in (x, x.T[1::2], x[:0]) if dtype == "float32" else (x,):
                with self.subTest(dtype, shape=view.shape):
                    self.assert_same(model.run({"x": view})["y"], torch.cat([view, view]))

    def test_what_dlpack_cannot_express_is_not_lost(self) -> None:
        model, x = load("echo"), torch.arange(3.0, device=self.place)
        negated = torch.complex(x, x).conj().imag
        self.assertTrue(negated.is_neg())
        self.assert_same(model.run({"x": negated})["y"], -x)
        self.assert_same(model.run({"x": torch.nn.Parameter(x, requires_grad=False)})["y"], x)
        with self.assertRaisesRegex(TypeError, "detach"):
            model.run({"x": torch.nn.Parameter(x)})

    def test_outputs_can_be_changed_and_fed_back(self) -> None:
        model, a = load("both"), torch.zeros(1, 2, device=self.place)
        for _ in range(3):
            a = model.run({"a": a})["sum"].add_(1)
        self.assertEqual(a.tolist(), [[33, 63]])


@unittest.skipUnless(DEVICE.startswith("cuda"), "there is no CUDA device")
class TensorsOnCuda(Tensors):
    place = DEVICE

    @staticmethod
    def keep_stream_busy() -> None:
        """For about 50 ms."""
        torch.cuda._sleep(100_000_000)

    def streams(self) -> list[Any]:
        return [torch.cuda.default_stream(), torch.cuda.Stream()]

    def test_an_input_is_read_after_the_writes_that_are_queued(self) -> None:
        model = load("both")
        for stream in self.streams():
            with self.subTest(stream), torch.cuda.stream(stream):
                a = torch.zeros(1000, 2, device=DEVICE)
                for value in range(4):
                    self.keep_stream_busy()
                    y = model.run({"a": a.fill_(value)})["sum"]
                    self.assertEqual(y.unique().tolist(), [10 + value, 20 + value])

    def test_a_dropped_output_is_not_reused_before_the_reads_that_are_queued(self) -> None:
        model, on_host = load("both"), torch.ones(1000, 2)
        for stream in self.streams() * 2:
            with self.subTest(stream), torch.cuda.stream(stream):
                y = model.run({"a": torch.zeros(1000, 2, device=DEVICE)})["sum"]
                self.keep_stream_busy()
                read = y.clone()
                del y
                model.run({"a": on_host})
                self.assertEqual(read.unique().tolist(), [10, 20])

    def test_outputs_follow_the_input_that_is_on_the_gpu(self) -> None:
        a = torch.ones(1, 2, device=DEVICE)
        y = load("both").run({"b": torch.ones(2).numpy(), "a": a})["sum"]
        self.assert_same(y, a + 1)

    def test_nothing_passes_through_the_host(self) -> None:
        model, a = load("both"), torch.ones(1 << 20, 2, device=DEVICE)
        model.run({"a": a})
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            model.run({"a": a})
        names = " ".join(event.name for event in profile.events())
        self.assertIn("Memcpy DtoD", names)
        self.assertNotRegex(names, "DtoH|HtoD")

    def test_a_capture_is_refused(self) -> None:
        model, a = load("both"), torch.ones(1, 2, device=DEVICE)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            self.assertRaisesRegex(ferry.DeviceError, "capturing", model.run, {"a": a + 1})
        self.assertEqual(model.run({"a": a})["sum"].tolist(), [[11, 21]])
