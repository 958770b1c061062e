#!/usr/bin/env python3
"""Compares published language models in ferry with Transformers and PEFT, in f32.

    scripts/peers/check_language_models.py [--device cuda] [--ferry PATH]

Needs torch, transformers, peft and sentence-transformers, and fetches three models. It fails if a
greedy token differs in 64 steps, an embedding by 1e-4, or a LoRA run's loss by 1e-3.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from sentence_transformers import SentenceTransformer

DECODERS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Describe a crossing by ferry.", "渡し船 ⛴️  café", "river " * 300]
STEPS, RATE = 6, 1e-3

Ferry = Callable[..., Any]


def decoder(name: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


def differing_tokens(ferry: Ferry, name: str) -> int:
    found = ferry("generate", name, TEXTS[0], "--max-tokens", 64, "--temperature", 0)
    prompt = torch.tensor([found["prompt_ids"]])
    wanted = decoder(name).generate(prompt, max_new_tokens=64, do_sample=False)[0, prompt.numel() :]
    return sum(a != b for a, b in zip(found["ids"], wanted.tolist(), strict=True))


def embedding_error(ferry: Ferry) -> float:
    found = torch.tensor(ferry("embed", ENCODER, *TEXTS)["embeddings"])
    return float((found - torch.tensor(SentenceTransformer(ENCODER).encode(TEXTS))).abs().max())


def answers_loss(model: Any, tokenizer: Any, chats: list[list[dict[str, str]]]) -> torch.Tensor:
    total, count = torch.zeros(()), 0
    for chat in chats:
        ids = tokenizer.apply_chat_template(chat, return_tensors="pt")["input_ids"]
        prompt = tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True)["input_ids"]
        answer = ids[0, len(prompt) :]
        logits = model(ids).logits[0, len(prompt) - 1 : -1]
        total = total + torch.nn.functional.cross_entropy(logits, answer, reduction="sum")
        count += len(answer)
    return total / count


def lora_errors(ferry: Ferry, name: str, folder: Path) -> tuple[float, float]:
    """Of the steps' losses from the same start, and of the loss of PEFT with ferry's adapter."""
    chats = [
        [
            {"role": "user", "content": f"Who rows to {place}?"},
            {"role": "assistant", "content": f"Arr, the ferryman rows to {place}."},
        ]
        for place in ["Dover", "the far island", "Oslo", "Lisbon"]
    ]
    for file, part in ("train", chats[1:]), ("test", chats[:1]):
        (folder / file).write_text("".join(json.dumps({"messages": c}) + "\n" for c in part))
    # Each epoch is one batch, so that the order does not matter.
    train = ["train", folder / "train", "--test", folder / "test", "--model", name, "--lora", 8]
    ferry(*train, "--lr", 0, "--epochs", 1, "--out", folder / "start")
    epochs = ferry(*train, "--lr", RATE, "--epochs", STEPS, "--out", folder / "end")["epochs"]

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = peft.PeftModel.from_pretrained(decoder(name), folder / "start", is_trainable=True)
    trained = [param for param in model.parameters() if param.requires_grad]
    optimiser = torch.optim.AdamW(trained, RATE, weight_decay=0)
    errors = []
    for epoch in epochs:
        loss = answers_loss(model, tokenizer, chats[1:])
        errors.append(abs(loss.item() - epoch["loss"]))
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
    tuned = peft.PeftModel.from_pretrained(decoder(name), folder / "end")
    return max(errors), abs(answers_loss(tuned, tokenizer, chats[:1]).item() - epoch["test_loss"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ferry", default=Path(__file__).parents[2] / "build/bin/ferry")
    options = parser.parse_args()

    def ferry(*words: object) -> Any:
        flags = ["--json", "--dtype", "f32", "--device", options.device]
        return json.loads(subprocess.check_output([options.ferry, *map(str, words), *flags]))

    results = {f"{name}, tokens": (differing_tokens(ferry, name), 0.0) for name in DECODERS}
    with tempfile.TemporaryDirectory() as folder:
        following, loaded = lora_errors(ferry, DECODERS[0], Path(folder))
    errors = {
        **results,
        "embeddings": (embedding_error(ferry), 1e-4),
        "LoRA's losses": (following, 1e-3),
        "the adapter in PEFT": (loaded, 1e-3),
    }
    for name, (error, _) in errors.items():
        print(f"{name}: off by {error:.2g}")
    sys.exit(any(not error <= limit for error, limit in errors.values()))


if __name__ == "__main__":
    main()
