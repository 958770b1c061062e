"""Runs a model with ferry's C API, on NumPy arrays and on PyTorch's GPU tensors.

    python3 from_python.py LIBFERRY MODEL

LIBFERRY is the path of libferry.so. MODEL is an ONNX file with one f32 input, or a folder that
`ferry train` saved. Tensors cross in both directions by DLPack, which shares their memory.
"""

import ctypes
import importlib.util
import json
import sys
import weakref
from ctypes import byref, c_char_p, c_int32, c_size_t, c_void_p, py_object, pythonapi
from typing import Any

# A capsule keeps a pointer to its name, so the name has to last.
CAPSULE_NAME = b"dltensor"
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", pythonapi)
)
pointer_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))


class ManagedTensor(ctypes.Structure):
    """DLPack's DLManagedTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank_and_dtype", c_int32 * 2),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("byte_offset", ctypes.c_uint64),
        ("manager_ctx", c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, c_void_p)),
    )


class Output:
    """One of ferry's results. It is freed with this object, unless a `from_dlpack` takes it."""

    def __init__(self, address: int) -> None:
        tensor = ManagedTensor.from_address(address)
        self.address, self.data, self.device = address, tensor.data, tuple(tensor.device)
        self.owner = weakref.finalize(self, tensor.deleter, address)

    def __dlpack__(self, **_: Any) -> Any:
        if self.owner.detach() is None:
            raise BufferError("This output has been taken already.")
        return new_capsule(self.address, CAPSULE_NAME, None)

    def __dlpack_device__(self) -> tuple[int, ...]:
        return self.device


class Model:
    def __init__(self, ferry: ctypes.CDLL, path: str, device: str = "auto") -> None:
        self.ferry = ferry
        self.handle = c_void_p()
        self.check(ferry.ferry_model_load(path.encode(), device.encode(), byref(self.handle)))
        weakref.finalize(self, ferry.ferry_model_free, self.handle)
        text = c_char_p()
        self.check(ferry.ferry_model_describe(self.handle, byref(text)))
        self.about = json.loads(text.value or b"")

    def __call__(self, *tensors: Any) -> list[Output]:
        # ferry only borrows the inputs, so each capsule still frees its own.
        capsules = [tensor.__dlpack__() for tensor in tensors]
        inputs = (c_void_p * len(capsules))(*(pointer_in(c, CAPSULE_NAME) for c in capsules))
        outputs = (c_void_p * len(self.about["outputs"]))()
        self.check(
            self.ferry.ferry_model_run(
                self.handle, inputs, c_size_t(len(inputs)), outputs, c_size_t(len(outputs))
            )
        )
        return [Output(address) for address in outputs if address is not None]

    def check(self, status: int) -> None:
        if status != 0:
            self.ferry.ferry_error_message.restype = c_char_p
            raise RuntimeError(self.ferry.ferry_error_message().decode(errors="replace"))


def main(library: str, path: str) -> None:
    # Before NumPy, which would load the system's C++ runtime in place of one that ferry came with.
    ferry = ctypes.CDLL(library)
    import numpy

    model = Model(ferry, path)
    shape = [size if isinstance(size, int) else 4 for size in model.about["inputs"][0]["shape"]]
    x = numpy.random.default_rng(0).random(shape, dtype=numpy.float32)
    y = numpy.from_dlpack(model(x)[0])
    print(f"NumPy, computed on {model.about['device']}: {y.shape} {y.ravel()[:4]}")

    if not model.about["device"].startswith("cuda") or not importlib.util.find_spec("torch"):
        print("PyTorch: skipped, as it needs PyTorch and a CUDA device")
        return
    import torch

    on_gpu = torch.from_numpy(x).to(model.about["device"])
    torch.cuda.synchronize(on_gpu.device)  # ferry has a stream of its own.
    output = model(on_gpu)[0]
    result = torch.from_dlpack(output)
    assert result.data_ptr() == output.data and result.device == on_gpu.device
    numpy.testing.assert_allclose(result.cpu().numpy(), y, rtol=1e-4, atol=1e-5)
    print(f"PyTorch: the same, in ferry's own memory on {result.device}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
