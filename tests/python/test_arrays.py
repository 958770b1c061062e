"""Arrays into a model and out of it."""

import ctypes
import gc
import mmap
import sys
import unittest
import weakref
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal
from support import load

import ferry


class Foreign:
    """An array of a library that only has DLPack, and whose from_dlpack is this module's."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def __dlpack__(self, **options: Any) -> Any:
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.source.__dlpack_device__()


class OldForeign(Foreign):
    def __dlpack__(self, stream: object = None) -> Any:  # type: ignore[override]
        return self.source.__dlpack__()


from_dlpack = Foreign


class Arrays(unittest.TestCase):
    def assert_same(self, found: Any, expected: Any) -> None:
        self.assertIs(type(found), np.ndarray)
        self.assertEqual((found.dtype, found.shape), (expected.dtype, expected.shape))
        assert_array_equal(found, expected)

    def test_every_dtype_crosses(self) -> None:
        model = load("twice")
        for dtype in "f8 f4 f2 i8 i4 i2 i1 u1 ?".split():
            with self.subTest(dtype):
                x = np.array([[0, 1, -2], [3, 0, 100]]).astype(dtype)
                self.assert_same(model.run({"x": x})["y"], np.concatenate([x, x]))

    def test_every_layout_is_read_as_numpy_reads_it(self) -> None:
        x = np.arange(24, dtype="f4").reshape(2, 3, 4)
        records = np.zeros(3, [("flag", "u1"), ("value", "f4")])
        records["value"] = [1, 2, 3]
        layouts = {
            "transposed": x.T,
            "stepped": x[:, ::2, 1::2],
            "backwards": x[::-1, :, ::-1],
            "broadcast": np.broadcast_to(x[0, 0], (5, 4)),
            "windows": np.lib.stride_tricks.sliding_window_view(x.ravel(), 3),
            "bytes": np.frombuffer(x.tobytes(), "f4"),
            "unaligned": np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1),
            "swapped": x.astype(x.dtype.newbyteorder()),
            "field": records["value"],
            "subclass": x.view(np.recarray),
            "empty": x[:0],
        }
        for model, repeats in ((load("echo"), 1), (load("twice"), 2)):
            for name, view in layouts.items():
                with self.subTest(name, repeats=repeats):
                    expected = np.concatenate([np.array(view, "f4")] * repeats)
                    self.assert_same(model.run({"x": view})["y"], expected)

    def test_an_array_is_read_at_any_alignment_and_not_beyond_its_ends(self) -> None:
        model, page = load("square"), mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, 3 * page), "f4")
        for start in (memory.ctypes.data, memory.ctypes.data + 2 * page):
            closed = ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(page), 0)
            self.assertEqual(closed, 0)
        for size in (3, 17, 31):
            for first in (page // 4 + 1, page // 2 - size * size):
                x = memory[first : first + size * size].reshape(size, size)
                x[:] = np.arange(x.size).reshape(x.shape) % 7
                self.assert_same(model.run({"x": x})["y"], x @ x)

    def test_a_scalar_is_an_array_without_axes(self) -> None:
        for x in (np.float32(2.5), np.array(7), np.bool_(True)):
            self.assert_same(load("echo").run({"x": x})["y"], np.asarray(x))

    def test_outputs_are_writeable_and_share_nothing(self) -> None:
        model, x = load("echo"), np.ones(4, "f4")
        x.flags.writeable = False
        first = model.run({"x": x})["y"]
        second = model.run({"x": first})["y"]
        first += 1
        del model
        gc.collect()
        assert_array_equal([x, first, second], [[1] * 4, [2] * 4, [1] * 4])

    def test_an_output_is_ferrys_memory_and_lasts_as_long_as_its_views(self) -> None:
        model = load("twice")
        y = model.run({"x": np.arange(1000)})["y"]
        self.assertFalse(y.flags.owndata)
        view = y[1000:]
        del y
        for _ in range(5):
            model.run({"x": np.zeros(1000, "i8")})
        assert_array_equal(view, np.arange(1000))

    def test_outputs_are_freed_and_inputs_not_kept(self) -> None:
        model = load("twice")
        addresses = set()
        for wrap in (np.asarray, OldForeign) * 20:
            x = np.ones(1000, "f4")
            addresses.add(np.asarray(self.unwrapped(model.run({"x": wrap(x)})["y"])).ctypes.data)
            watch = weakref.ref(x)
            del x
            self.assertIsNone(watch())
        self.assertLess(len(addresses), 10)

    @staticmethod
    def unwrapped(y: Any) -> Any:
        return y.source if isinstance(y, Foreign) else y

    def test_another_library_gets_its_own_kind_by_either_dlpack(self) -> None:
        model, x = load("twice"), np.arange(6.0).reshape(2, 3).T
        for kind in (Foreign, OldForeign):
            once = model.run({"x": kind(x)})["y"]
            self.assertIsInstance(once, Foreign)
            self.assertIn('"dltensor"', repr(once.__dlpack__()))
            self.assertIn('"dltensor_versioned"', repr(once.__dlpack__(max_version=(1, 0))))
            again = model.run({"x": kind(once)})["y"]
            assert_array_equal(np.from_dlpack(again), np.tile(x, (4, 1)))
            with self.assertRaises(BufferError):
                once.__dlpack__(dl_device=(2, 0))

    def test_what_is_not_an_array_of_numbers_is_refused_by_name(self) -> None:
        model = load("echo")
        cases: list[tuple[Any, type[Exception], str]] = [
            ([1.0], TypeError, "x is a list"),
            (None, TypeError, "x is a NoneType"),
            (np.ma.masked_equal([1, 2], 2), TypeError, "x has a mask"),
            (np.ones(2, "u2"), ferry.ShapeError, "x is uint16"),
            (np.ones(2, "c8"), ferry.ShapeError, "x is complex64"),
            (np.array(["a"]), ferry.ShapeError, "x is .U1"),
            (np.array([None]), ferry.ShapeError, "x is object"),
            (Foreign(np.ones(2, "u2")), ferry.ShapeError, "16 bits"),
        ]
        for x, kind, message in cases:
            with self.subTest(message), self.assertRaisesRegex(kind, message):
                model.run({"x": x})

    def test_numpy_cannot_take_bf16(self) -> None:
        with self.assertRaisesRegex(ferry.ShapeError, "bf16, which NumPy lacks"):
            load("to_bf16").run({"x": np.ones(2, "f4")})

    def test_a_failed_run_keeps_no_reference(self) -> None:
        model, x = load("both"), np.ones(3, "f4")
        before = sys.getrefcount(x)
        self.assertRaises(ferry.ShapeError, model.run, {"a": x})
        self.assertEqual(sys.getrefcount(x), before)
