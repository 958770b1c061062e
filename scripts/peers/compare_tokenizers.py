#!/usr/bin/env python3
"""Compares ferry's token ids, decoded text and chat templates with those of Transformers.

    scripts/peers/compare_tokenizers.py [--strings N] [--trained] [--templates FOLDER] [MODEL...]

Needs transformers and jinja2, and the target run_tokenizer. A MODEL is a folder, or a name on
Hugging Face. `--trained` adds small tokenizers that are trained here, in the configurations of
Llama 2 and 3, Mistral and Qwen, and with the other stages that ferry has. `--templates` renders
each .jinja file of a folder with the first model's tokenizer.

The reference is PreTrainedTokenizerFast, which runs tokenizer.json as it is written, and any
difference from it is a failure. AutoTokenizer replaces some stages with those of the model's class,
so its differences are only counted.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from jinja2 import TemplateError
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, PreTrainedTokenizerFast, logging

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "build/tests/run_tokenizer"
Request = dict[str, Any]

WORDS = (
    "the The quick brown tokenization unbelievable don't I'LL we've it's 'S 'ſ do not naïve café "
    "İstanbul Straße ΟΔΟΣ привет مرحبا שלום नमस्ते ไทย 한국어 ﬁne Ⅷ ½ x² ٣٤ 3.14159 1,000,000 2024 "
    "snake_case camelCase http://a.b/c?d=1 ... !? ## ▁ Ġ <0x41> {{x}} \\n <think> </think> \" ' ."
).split()
EMOJI = ["😀", "🎉", "👍🏽", "👨‍👩‍👧‍👦", "🇯🇵", "❤️", "1️⃣", "🤖", "🧠"]
SPACES = "\t\n\n\r\x0b\x0c\x85\xa0\u2003\u2028\u3000\u180e\u200b\ufeff\x00\x1c\x7f\xad\ufffd"
# Ideographs, kana, Hangul and its jamo, full-width forms, ASCII and Latin letters, and emoji.
BLOCKS = [(0x4E00, 0x9FA5), (0x20000, 0x200FF), (0x3041, 0x30FF), (0xAC00, 0xD7A3)]
BLOCKS += [(0x1100, 0x11FF), (0xFF01, 0xFF9F), (0x21, 0x7E), (0xA1, 0x24F), (0x1F300, 0x1F64F)]


def random_text(rng: random.Random, extra: list[str]) -> str:
    def run_of(low: int, high: int) -> str:
        return "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 4)))

    makers: list[Callable[[], str]] = [
        lambda: rng.choice(WORDS),
        lambda: " " + rng.choice(WORDS),
        lambda: rng.choice(WORDS + extra * 8),
        lambda: " " * rng.choice([1, 1, 2, 3, 4, 9, 40]),
        lambda: rng.choice(SPACES),
        lambda: rng.choice(EMOJI),
        lambda: run_of(*rng.choice(BLOCKS)),
        lambda: rng.choice("aeoAn<> ") + run_of(0x300, 0x36F),
    ]
    return "".join(rng.choice(makers)() for _ in range(rng.randint(0, 16)))


def random_chat(rng: random.Random) -> Request:
    roles = ["system"] * rng.randint(0, 1) + (["user", "assistant"] * 3)[: rng.randint(1, 6)]
    if rng.random() < 0.1:
        roles[rng.randrange(len(roles))] = rng.choice(["system", "user", "tool"])
    messages = [{"role": role, "content": random_text(rng, [])} for role in roles]
    return {"messages": messages, "prompt": rng.random() < 0.5}


def ask_ferry(folder: Path, requests: list[Request]) -> list[dict[str, Any]]:
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    done = subprocess.run([PROGRAM, folder], input=lines, stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()[1:]]


def ask_peer(peer: Any, request: Request) -> Any:
    """None if the template refuses the messages."""
    if "ids" in request:
        return peer.decode(request["ids"], skip_special_tokens=request["skip_special"])
    if "messages" in request:
        try:
            text = peer.apply_chat_template(
                request["messages"], add_generation_prompt=request["prompt"], tokenize=False
            )
        except (TemplateError, TypeError):
            return None
        return {"text": text, "ids": peer.encode(text, add_special_tokens=False)}
    if "second" not in request:
        return peer.encode(request["text"])
    pair = peer(
        [request["text"]],
        [request["second"]],
        truncation=True,
        max_length=request["max_length"],
        return_token_type_ids=True,
    )
    return [pair["input_ids"][0], pair["token_type_ids"][0]]


def count_differences(folder: Path, peer: Any, requests: list[Request], show: bool = True) -> int:
    count = 0
    for request, reply in zip(requests, ask_ferry(folder, requests), strict=True):
        expected = ask_peer(peer, request)
        if reply.get("result") != expected:
            count += 1
            if show and count == 1:
                found = reply.get("result", reply.get("error"))
                print(
                    f"  {request!a}\n    ferry {found!a}\n    peer  {expected!a}", file=sys.stderr
                )
    return count


def compare_model(name: str, folder: Path, count: int) -> int:
    rng = random.Random(0)
    peer = PreTrainedTokenizerFast.from_pretrained(folder)
    added = sorted(peer.get_added_vocab())[:8]
    texts = [{"text": random_text(rng, added)} for _ in range(count)]
    kinds: dict[str, list[Request]] = {
        "ids": texts,
        "decoded": [
            {"ids": ask_peer(peer, text), "skip_special": rng.random() < 0.5} for text in texts
        ],
        "cut pairs": [
            {**text, "second": random_text(rng, added), "max_length": rng.randint(8, 120)}
            for text in texts
        ],
        "chats": [random_chat(rng) for _ in texts] if peer.chat_template else [],
    }
    differences = {kind: count_differences(folder, peer, asked) for kind, asked in kinds.items()}
    report = [
        f"{kind} {differences[kind]} of {len(asked)}" for kind, asked in kinds.items() if asked
    ]
    if (folder / "config.json").exists():
        auto = count_differences(folder, AutoTokenizer.from_pretrained(folder), texts, show=False)
        report.append(f"AutoTokenizer's ids {auto} of {count}")
    print(f"{name} differs in: {', '.join(report)}", flush=True)
    return sum(differences.values())


def compare_templates(model: Path, templates: Path, count: int, scratch: Path) -> int:
    folder = scratch / "templates"
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("*.safetensors", "*.jinja"))
    peer = PreTrainedTokenizerFast.from_pretrained(folder)
    paths = sorted(templates.glob("*.jinja"))
    failures = 0
    for path in paths:
        rng = random.Random(path.name)
        shutil.copyfile(path, folder / "chat_template.jinja")
        peer.chat_template = path.read_text()
        if wrong := count_differences(folder, peer, [random_chat(rng) for _ in range(count)]):
            print(f"{path.name} differs in {wrong} of {count} chats", flush=True)
            failures += 1
    print(f"{len(paths) - failures} of {len(paths)} templates agree in all of {count} chats")
    return failures


def byte_level(digits: str, normalizer: Any = None, **options: bool) -> Tokenizer:
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(
        [
            pre.Split(Regex(words), "isolated"),
            pre.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def byte_fallback(normalizer: Any = None, pre_tokenizer: Any = None) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    return tokenizer


def with_stages(normalizers: list[Any], pre_tokenizers: list[Any], decoder: Any) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=decoder is None))
    tokenizer.normalizer = norm.Sequence(normalizers)
    tokenizer.pre_tokenizer = pre.Sequence(pre_tokenizers)
    tokenizer.decoder = decoder
    return tokenizer


def untrained() -> Iterator[tuple[str, Tokenizer]]:
    yield "as Llama 2", byte_fallback(norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]))
    yield "as Mistral", byte_fallback(None, pre.Metaspace(prepend_scheme="first", split=False))
    yield "as Llama 3", byte_level(r"\p{N}{1,3}", ignore_merges=True)
    yield "as Qwen", byte_level(r"\p{N}", norm.NFC())
    plain = [norm.NFKD(), norm.StripAccents(), norm.Lowercase()]
    yield "with NFKD", with_stages(plain, [pre.Whitespace(), pre.Digits()], None)
    tidy = [norm.NFKC(), norm.Replace(Regex(" {2,}"), " "), norm.Strip()]
    yield "with NFKC", with_stages(tidy, [pre.Metaspace(), pre.Punctuation()], decoders.Metaspace())
    splits = [
        pre.Split(" ", "merged_with_previous"),
        pre.Split(Regex(r"\d*"), "merged_with_next"),
        pre.Split(Regex(r"\w+"), "contiguous", invert=True),
        pre.CharDelimiterSplit("e"),
    ]
    ends = decoders.Sequence([decoders.Fuse(), decoders.Replace("th", "þ")])
    yield "with splits", with_stages([norm.NFD()], splits, ends)


def train(tokenizer: Tokenizer, folder: Path) -> None:
    rng = random.Random(1)
    trainer = trainers.BpeTrainer(
        vocab_size=3000,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=pre.ByteLevel.alphabet(),
        limit_alphabet=600,
        show_progress=False,
    )
    tokenizer.train_from_iterator([random_text(rng, []) for _ in range(3000)], trainer)
    saved = json.loads(tokenizer.to_str())
    if saved["model"]["byte_fallback"]:
        vocabulary = saved["model"]["vocab"]
        for byte in range(256):
            vocabulary.setdefault(f"<0x{byte:02X}>", len(vocabulary))
    tokenizer = Tokenizer.from_str(json.dumps(saved))
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("Normal", normalized=True),
        ]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s>:1 $B:1", special_tokens=[("<s>", 1)]
    )
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        eos_token="</s>",
        chat_template="{% for m in messages %}{{ bos_token + m.role }}: {{ m.content + eos_token }}"
        "{% endfor %}",
    ).save_pretrained(folder)


def folder_of(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    files = ["tokenizer*.json", "special_tokens_map.json", "chat_template.jinja", "config.json"]
    return Path(snapshot_download(model, allow_patterns=files))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--strings", type=int, default=10_000)
    parser.add_argument("--trained", action="store_true")
    parser.add_argument("--templates", type=Path)
    options = parser.parse_args()
    if not options.models and (options.templates or not options.trained):
        parser.error("name a model")
    logging.set_verbosity_error()
    failures = sum(compare_model(name, folder_of(name), options.strings) for name in options.models)
    with tempfile.TemporaryDirectory() as scratch:
        for name, tokenizer in untrained() if options.trained else ():
            train(tokenizer, Path(scratch, name))
            failures += compare_model(f"Trained {name}", Path(scratch, name), options.strings)
        if options.templates:
            chats = max(options.strings // 100, 1)
            model = folder_of(options.models[0])
            failures += compare_templates(model, options.templates, chats, Path(scratch))
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
