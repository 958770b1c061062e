"""Neural networks on whatever the machine has.

outputs = ferry.load("model.onnx").run({"x": x})
text = ferry.load("HuggingFaceTB/SmolLM2-135M-Instruct").generate("Hello")
"""

from typing import TYPE_CHECKING

__all__ = [
    "DeviceError",
    "Error",
    "FerryWarning",
    "FileError",
    "GenerateOptions",
    "GeneratedText",
    "Model",
    "OutOfMemoryError",
    "Port",
    "ShapeError",
    "__version__",
    "default_device",
    "devices",
    "doctor",
    "doctor_report",
    "load",
    "set_allow_tf32",
    "set_cache_folder",
    "set_deterministic",
    "set_find_nan",
    "set_threads",
    "set_workspace_limit",
]

if TYPE_CHECKING:
    from ferry._errors import (
        DeviceError,
        Error,
        FerryWarning,
        FileError,
        OutOfMemoryError,
        ShapeError,
    )
    from ferry._generation import GeneratedText, GenerateOptions
    from ferry._loading import load
    from ferry._machine import (
        __version__,
        default_device,
        devices,
        doctor,
        doctor_report,
        set_allow_tf32,
        set_cache_folder,
        set_deterministic,
        set_find_nan,
        set_threads,
        set_workspace_limit,
    )
    from ferry._model import Model, Port
else:
    # The library is loaded when a name is first used, so that the command starts without it. Under
    # OMP_PROC_BIND, loading OpenMP ties the thread to one core, and the command would inherit that.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'ferry' has no attribute {name!r}")
        from ferry import _errors, _generation, _loading, _machine, _model

        for module in (_errors, _generation, _loading, _machine, _model):
            globals().update(item for item in vars(module).items() if item[0] in __all__)
        return globals()[name]

    def __dir__():
        return __all__
