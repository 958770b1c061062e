"""The exceptions and warnings, which the native module raises by these names."""

import inspect
import warnings


class Error(Exception):
    """The base of all that the library raises."""

    __module__ = "ferry"


class ShapeError(Error, ValueError):
    """Names, sizes, axes or element types that do not fit together, or an index out of range."""

    __module__ = "ferry"


class DeviceError(Error):
    """A device that is missing, unusable or failing."""

    __module__ = "ferry"


class OutOfMemoryError(DeviceError, MemoryError):
    """A device's memory is full, or the host's is at a limit."""

    __module__ = "ferry"


class FileError(Error, OSError):
    """A file that cannot be read or fetched, or does not hold what it should."""

    __module__ = "ferry"


class FerryWarning(UserWarning):
    """The library went on, but not as you might expect: without a GPU, say."""

    __module__ = "ferry"


def warn(message: str) -> None:
    """Blames the nearest line that is outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FerryWarning, stacklevel=level)
