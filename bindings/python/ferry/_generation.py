"""Requests for text, and their answers, whole or as they come."""

import json
import queue
import random
import threading
from collections.abc import Generator, Mapping, Sequence
from typing import Any, TypedDict

import numpy

from ferry import _native

Conversation = Sequence[Mapping[str, str]]


class GenerateOptions(TypedDict, total=False):
    """What is not given, or is None, is as the model's generation_config.json says."""

    max_tokens: int | None
    temperature: float | None  # 0 takes the likeliest token.
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None  # By default it is drawn from the module `random`.
    stop: str | Sequence[str] | None  # The text ends before the first of these.
    system: str | None  # A system message.
    raw: bool | None  # Go on with the prompt as it is, without the chat template.


class GeneratedText(str):
    """The new text, and how it came about."""

    __module__ = "ferry"

    prompt_ids: list[int]
    ids: list[int]  # The new ones, with the token that ended them.
    finish: str  # "end_token", "stop_text", "max_tokens" or "context".
    prompt_ms: float
    ms_per_token: float


def plain(value: object) -> object:
    """For what json does not know."""
    if isinstance(value, numpy.generic):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A request for text cannot hold a {type(value).__name__}.")


def request_for(prompt: object, options: GenerateOptions, may_be_several: bool) -> str:
    request: dict[str, Any] = dict(options)
    if unknown := request.keys() - GenerateOptions.__annotations__.keys():
        known = ", ".join(GenerateOptions.__annotations__)
        raise TypeError(f"There is no option {min(unknown)}. There are: {known}.")
    if request.get("seed") is None:
        request["seed"] = random.getrandbits(63)
    if isinstance(request.get("stop"), str):
        request["stop"] = [request["stop"]]

    is_list = isinstance(prompt, Sequence) and not isinstance(prompt, bytes)
    items = list(prompt) if isinstance(prompt, Sequence) else []
    if isinstance(prompt, str):
        request["prompt"] = prompt
    elif is_list and items and all(isinstance(item, Mapping) for item in items):
        request["messages"] = items
    elif is_list and may_be_several and all(isinstance(item, str) for item in items):
        request["prompts"] = items
    else:
        several = ", a list of those" if may_be_several else ""
        raise TypeError(f"A prompt is a str{several}, or a list of dicts with role and content.")
    return json.dumps(request, ensure_ascii=False, allow_nan=False, default=plain)


def text_in(answer: dict[str, Any]) -> GeneratedText:
    text = GeneratedText(answer.pop("text"))
    vars(text).update(answer)
    return text


def generate(model: object, request: str) -> GeneratedText | list[GeneratedText]:
    answer = json.loads(_native.generate(model, request, None))
    return [text_in(one) for one in answer] if isinstance(answer, list) else text_in(answer)


def stream(model: object, request: str) -> Generator[str, None, None]:
    """The library calls back with each piece, so it runs on a thread of its own."""
    pieces: queue.SimpleQueue[str | BaseException | None] = queue.SimpleQueue()
    is_abandoned = False

    def take(piece: str) -> bool:
        if piece:
            pieces.put(piece)
        return is_abandoned

    def work() -> None:
        try:
            _native.generate(model, request, take)
            pieces.put(None)
        except BaseException as error:
            pieces.put(error)

    try:
        threading.Thread(target=work, name="ferry-stream", daemon=True).start()
        while (piece := pieces.get()) is not None:
            if isinstance(piece, BaseException):
                raise piece
            yield piece
    finally:
        is_abandoned = True
