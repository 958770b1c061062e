from __future__ import annotations

import json
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy

from ferry import _arrays, _generation, _native
from ferry._errors import Error
from ferry._generation import Conversation, GeneratedText, GenerateOptions

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Unpack

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Port:
    """An input or an output, as far as the model describes it."""

    __module__ = "ferry"

    name: str
    dtype: str | None  # As "f32".
    shape: tuple[int | str | None, ...] | None  # A size that each run decides is a name, or None.


def ports_in(described: list[dict[str, Any]]) -> tuple[Port, ...]:
    return tuple(
        Port(port["name"], port["dtype"], None if port["shape"] is None else tuple(port["shape"]))
        for port in described
    )


def names_in(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


class Model:
    """What `load` gives. Any number of threads may use one at the same time.

    An ONNX file has `run`; a trained run has `run` and `predict`; a language model has `generate`,
    `stream` and `embed`.
    """

    __module__ = "ferry"

    def __init__(self, source: str, handle: object, description: str) -> None:
        about = json.loads(description)
        self._source, self._handle = source, handle
        self._is_for_text = "context_length" in about
        self.device: str = about["device"]
        self.inputs = ports_in(about.get("inputs", []))
        self.optional_inputs = ports_in(about.get("optional_inputs", []))
        self.outputs = ports_in(about.get("outputs", []))
        self._output_names = tuple(port.name for port in self.outputs)
        # A trained run's.
        self.classes: list[str] = about.get("classes", [])
        self.columns: list[str] = about.get("columns", [])
        self.encodings: list[dict[str, Any]] = about.get("encodings", [])
        # A language model's.
        self.dtype: str | None = about.get("dtype")
        self.context_length: int | None = about.get("context_length")
        self.vocabulary_size: int | None = about.get("vocabulary_size")

    def __repr__(self) -> str:
        return f"<ferry.Model {self._source} on {self.device}>"

    def __reduce__(self) -> str:
        raise TypeError("A ferry.Model cannot be pickled or copied. Load it in each process.")

    def run(
        self, inputs: Mapping[str, Any], outputs: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Gives the named outputs, or all, as new arrays of the inputs' library and device.

        The inputs are arrays by name: NumPy's, PyTorch's, or any that has `__dlpack__`.
        """
        if not isinstance(inputs, dict | Mapping):
            example = ", ".join(f"{port.name!r}: ..." for port in self.inputs)
            raise TypeError(f"run takes its inputs by name, as {{{example}}}.")
        wanted = self._output_names if outputs is None else names_in(outputs)
        return _arrays.run(self._network(), inputs, wanted)

    def predict(self, paths: Path | Iterable[Path], *, top: int = 0) -> list[dict[str, Any]]:
        """A trained run's predictions for pictures, folders, arrays and tables.

        Each picture or row gets a dict, as from `ferry predict --json`. With `top`, that lists so
        many of the likeliest classes.
        """
        several = [paths] if isinstance(paths, str | os.PathLike) else paths
        answer = _native.predict(self._network(), tuple(map(os.fsencode, several)), top)
        predictions: list[dict[str, Any]] = json.loads(answer)
        return predictions

    # A str is itself a sequence of str, and an empty list is one of anything.
    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompt: str | Conversation, **options: Unpack[GenerateOptions]
    ) -> GeneratedText: ...

    @overload
    def generate(
        self, prompt: Sequence[str], **options: Unpack[GenerateOptions]
    ) -> list[GeneratedText]: ...

    def generate(
        self, prompt: str | Conversation | Sequence[str], **options: Unpack[GenerateOptions]
    ) -> GeneratedText | list[GeneratedText]:
        """The answer to a text, or to messages that each have a `role` and a `content`.

        A list of texts is answered in batches, and gives a list.
        """
        request = _generation.request_for(prompt, options, may_be_several=True)
        return _generation.generate(self._language_model(), request)

    def stream(
        self, prompt: str | Conversation, **options: Unpack[GenerateOptions]
    ) -> Generator[str, None, None]:
        """The text of `generate`, in pieces as it comes. Closing or dropping it stops the work."""
        request = _generation.request_for(prompt, options, may_be_several=False)
        return _generation.stream(self._language_model(), request)

    def embed(self, texts: str | Iterable[str]) -> NDArray[numpy.float32]:
        """[texts, features], pooled and normalised as the model's files say; or one str's row."""
        (output,) = _native.embed(self._language_model(), names_in(texts))
        rows: NDArray[numpy.float32] = numpy.asarray(output)
        return rows[0] if isinstance(texts, str) else rows

    def _network(self) -> object:
        if self._is_for_text:
            raise Error(f"{self._source} is a language model. Use generate, stream or embed.")
        return self._handle

    def _language_model(self) -> object:
        if not self._is_for_text:
            raise Error(f"{self._source} is not a language model. Use run.")
        return self._handle
