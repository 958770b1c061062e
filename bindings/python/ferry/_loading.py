import json
import os
import re
from collections.abc import Iterable
from typing import Literal

from ferry import _native
from ferry._errors import Error, FileError
from ferry._model import Model, Path, names_in


def is_language_model(source: str) -> bool:
    def has(name: str) -> bool:
        return os.path.exists(os.path.join(source, name))

    if os.path.exists(source):
        is_pretrained = has("config.json") and not has("checkpoint.safetensors")
        return is_pretrained or has("adapter_config.json")
    if source.endswith((".onnx", ".safetensors")):
        return False
    # The hub is not asked about a run whose name was mistyped.
    owner = source.partition("/")[0]
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not os.path.isdir(owner):
        return True
    raise FileError(
        f"There is no file or folder {source}. A name on Hugging Face's hub starts with its owner, "
        "as openai-community/gpt2 does, and that is not a folder here."
    )


def load(
    source: Path,
    device: str = "auto",
    *,
    outputs: Iterable[str] | None = None,
    dtype: Literal["f32", "f16", "bf16"] | None = None,
    quantize: Literal["q8", "q4"] | None = None,
    revision: str | None = None,
) -> Model:
    """Loads an ONNX file, a folder that `ferry train` saved, or a language model.

    A language model is a folder as Hugging Face publishes it, or its name there. `device` is one
    of `devices()`, or "cuda"; "auto" is a GPU if there is one. `dtype` casts an ONNX file or a
    language model. `outputs` names values that an ONNX file is to give in place of its own outputs.
    The other options are for language models.
    """
    name = os.fsdecode(source)
    # PyTorch's devices print as ferry's names.
    options = {"device": str(device), "dtype": dtype}
    for_text = {"quantize": quantize, "revision": revision}
    if is_language_model(name):
        if outputs is not None:
            raise Error(f"{name} is a language model, and `outputs` is for ONNX files.")
        request = json.dumps({**options, **for_text})
        return Model(name, *_native.load_language_model(os.fsencode(name), request))
    for option, value in for_text.items():
        if value is not None:
            raise Error(f"`{option}` is for language models, and {name} is not one.")
    request = json.dumps({**options, "outputs": None if outputs is None else names_in(outputs)})
    return Model(name, *_native.load_model(os.fsencode(name), request))
