"""How each library's arrays are lent to ferry, and how outputs become that library's arrays."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import numpy

from ferry import _native
from ferry._errors import ShapeError

# DLPack's numbers.
CUDA = 2
LEGACY_DEFAULT_STREAM = 1


class Library:
    """Any that speaks DLPack, such as JAX."""

    def is_on_cuda(self, x: Any) -> bool:
        return bool(x.__dlpack_device__()[0] == CUDA)

    def stream(self, x: Any) -> tuple[int, object]:
        """The CUDA stream that the caller is using for x's device, and what keeps it alive."""
        return LEGACY_DEFAULT_STREAM, None

    def lend(self, name: str, x: Any, stream: int, is_own_stream: bool) -> object:
        """A capsule. If x is on CUDA, its values are ready for what is next queued on the stream."""
        options = {"stream": stream} if self.is_on_cuda(x) else {}
        try:
            return x.__dlpack__(max_version=(1, 0), **options)
        except TypeError:
            return x.__dlpack__(**options)

    def adopt(self, output: _native.Output, like: Any) -> Any:
        if hasattr(like, "__array_namespace__"):
            home = like.__array_namespace__()
        else:
            home = sys.modules.get(type(like).__module__.partition(".")[0])
        from_dlpack = getattr(home, "from_dlpack", None)
        if from_dlpack is not None:
            return from_dlpack(output)
        return output if output.__dlpack_device__()[0] == CUDA else numpy.asarray(output)


class NumPy(Library):
    DTYPES = frozenset(map(numpy.dtype, "f8 f4 f2 i8 i4 i2 i1 u1 ?".split()))

    def is_on_cuda(self, x: Any) -> bool:
        return False

    def lend(self, name: str, x: Any, stream: int, is_own_stream: bool) -> object:
        if type(x) is numpy.ndarray and x.dtype in self.DTYPES and x.flags.aligned:
            return x.__array_struct__
        if isinstance(x, numpy.ma.MaskedArray):
            raise TypeError(f"The input {name} has a mask, which ferry cannot see. Use filled().")
        dtype = x.dtype if x.dtype.isnative else x.dtype.newbyteorder()
        if dtype not in self.DTYPES:
            raise ShapeError(f"The input {name} is {x.dtype}, which ferry lacks. Use astype().")
        return numpy.require(x, dtype, ["ALIGNED", "ENSUREARRAY"]).__array_struct__

    def adopt(self, output: _native.Output, like: Any) -> Any:
        return numpy.asarray(output)


class PyTorch(Library):
    """Its functions for capsules are used where they will do, being several times as quick."""

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]

    def is_on_cuda(self, x: Any) -> bool:
        return bool(x.is_cuda)

    def stream(self, x: Any) -> tuple[int, object]:
        stream = self.torch.cuda.current_stream(x.get_device())
        return stream.cuda_stream or LEGACY_DEFAULT_STREAM, None

    def lend(self, name: str, x: Any, stream: int, is_own_stream: bool) -> object:
        if x.requires_grad:
            raise TypeError(f"The input {name} requires a gradient, and gets none. Use detach().")
        # PyTorch may negate a tensor by setting a flag, which DLPack cannot express.
        if x.is_neg():
            x = x.resolve_neg()
        if type(x) is self.torch.Tensor and (is_own_stream or not x.is_cuda):
            return self.torch.utils.dlpack.to_dlpack(x)
        with self.torch.cuda.device_of(x):
            return super().lend(name, x, stream, is_own_stream)

    def adopt(self, output: _native.Output, like: Any) -> Any:
        return self.torch.utils.dlpack.from_dlpack(output.__dlpack__())


class CuPy(Library):
    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def stream(self, x: Any) -> tuple[int, object]:
        with x.device:
            stream = self.cupy.cuda.get_current_stream()
        return stream.ptr or LEGACY_DEFAULT_STREAM, stream

    def adopt(self, output: _native.Output, like: Any) -> Any:
        with like.device:
            return self.cupy.from_dlpack(output)


LIBRARIES: dict[str, type[Library]] = {"torch": PyTorch, "cupy": CuPy}
NUMPY = NumPy()


@functools.cache
def library_of(kind: type) -> Library | None:
    if issubclass(kind, numpy.ndarray | numpy.generic):
        return NUMPY
    if not hasattr(kind, "__dlpack__"):
        return None
    homes = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((LIBRARIES[home] for home in homes if home in LIBRARIES), Library)()


def run(model: object, inputs: Mapping[str, Any], wanted: tuple[str, ...]) -> dict[str, Any]:
    """The first input on CUDA, or else the first of all, decides the stream and the outputs' kind."""
    given = []
    leader: Library = NUMPY
    like, is_on_cuda = None, False
    for name, x in inputs.items():
        kind: type = type(x)
        library = library_of(kind)
        if library is None:
            raise TypeError(
                f"The input {name} is a {kind.__name__}. Give a NumPy array, a PyTorch tensor, or "
                "another array that has __dlpack__."
            )
        given.append((library, name, x))
        if not is_on_cuda:
            is_on_cuda = library.is_on_cuda(x)
            if is_on_cuda or like is None:
                leader, like = library, x
    stream, owner = leader.stream(like) if is_on_cuda else (0, None)
    capsules = [library.lend(name, x, stream, library is leader) for library, name, x in given]
    outputs = _native.run(model, tuple(inputs), tuple(capsules), wanted, stream, owner)
    return {name: leader.adopt(y, like) for name, y in zip(wanted, outputs, strict=True)}
