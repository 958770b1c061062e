#!/usr/bin/env python3
"""Compares imported Llama, GPT-2, T5 and CLIP with PyTorch, in each precision.

    scripts/peers/check_transformers.py [--device cuda] [--driver PROGRAM] [MODEL...]

Needs torch, transformers, onnx, onnxscript and safetensors, and a build with the tests. Each model
is small and random, has 1,000 positions (CLIP its 77) with padding, and goes through both of
PyTorch's exporters. An error is the distance from PyTorch's f32 result, relative to that result's
length. It fails if one of ferry's is over twice PyTorch's at the same precision, if one in f32 is
over 1e-4, or if anything is not finite.
"""

import argparse
import copy
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from onnx import numpy_helper
from safetensors.torch import load_file, save_file

LENGTH, VOCABULARY = 1000, 300
HALVES = {"f16": torch.float16, "bf16": torch.bfloat16}
PRECISIONS = ["f32", "f16", "bf16", "autocast-f16", "autocast-bf16"]
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
Tensors = dict[str, torch.Tensor]


class Wrapped(torch.nn.Module):
    """A model as a function from its inputs, in order, to one tensor."""

    def __init__(self, model: torch.nn.Module, names: list[str], output: str) -> None:
        super().__init__()
        self.model, self.names, self.output = model, names, output

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[self.output]


@dataclass
class Case:
    model: Wrapped
    inputs: Tensors
    counts: torch.Tensor | float  # 0 for the outputs at padded positions, which mean nothing


def padded(batch: int, length: int, side: str) -> Tensors:
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[-1, : length // 3] = 0
    ids = torch.randint(3, VOCABULARY, mask.shape)
    return {"input_ids": ids, "attention_mask": mask if side == "left" else mask.flip(1)}


def decoder(model: torch.nn.Module) -> Case:
    """Padding on the left leaves its queries no key to attend to."""
    inputs = padded(2, LENGTH, "left")
    return Case(Wrapped(model, list(inputs), "logits"), inputs, inputs["attention_mask"][..., None])


def llama() -> Case:
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
        **SIZES,
    )
    return decoder(transformers.LlamaForCausalLM(config))


def gpt2() -> Case:
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_embd=64, n_layer=2, n_head=4, use_cache=False
    )
    return decoder(transformers.GPT2LMHeadModel(config))


def t5() -> Case:
    """Version 1.1. Of version 1.0's million relus, one may round to the other side of 0 in f32,
    and that alone moves the gradient by 3e-4."""
    sizes = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(vocab_size=VOCABULARY, feed_forward_proj="gated-gelu", **sizes)
    # The newer exporter fails on T5's call of scaled_dot_product_attention.
    config.use_cache, config._attn_implementation = False, "eager"
    inputs = padded(2, LENGTH, "right")
    inputs["decoder_input_ids"] = torch.randint(3, VOCABULARY, (2, LENGTH))
    model = transformers.T5ForConditionalGeneration(config)
    return Case(Wrapped(model, list(inputs), "logits"), inputs, 1.0)


def clip() -> Case:
    config = transformers.CLIPConfig(
        text_config={
            "vocab_size": VOCABULARY,
            "eos_token_id": 2,
            "num_attention_heads": 4,
            **SIZES,
        },
        vision_config={"image_size": 32, "patch_size": 8, "num_attention_heads": 4, **SIZES},
        projection_dim=32,
    )
    inputs = padded(8, 77, "right") | {"pixel_values": torch.randn(8, 3, 32, 32)}
    model = transformers.CLIPModel(config)
    return Case(Wrapped(model, list(inputs), "logits_per_image"), inputs, 1.0)


CASES: dict[str, Callable[[], Case]] = {"llama": llama, "gpt2": gpt2, "t5": t5, "clip": clip}


def in_pytorch(case: Case, emphasis: torch.Tensor, precision: str, device: str) -> Tensors:
    """The output, and each parameter's gradient. As `from_pretrained` does, it leaves buffers f32."""
    model = copy.deepcopy(case.model).to(device)
    half = HALVES.get(precision, torch.float32)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(half)
    inputs = [x.to(device, half if x.is_floating_point() else None) for x in case.inputs.values()]
    autocast = HALVES.get(precision.removeprefix("autocast-"))
    with torch.autocast(device, autocast, enabled=precision.startswith("autocast")):
        y = model(*inputs)
    (y * emphasis.to(device)).sum().backward()
    results = {name: p.grad for name, p in model.named_parameters()} | {"output": y.detach()}
    return {name: x.float().cpu() for name, x in results.items() if x is not None}


def origins(path: Path, model: torch.nn.Module) -> dict[str, tuple[str, bool]]:
    """For each stored tensor that is a parameter or its transpose: that one's name, and which."""
    found = {}
    for stored in onnx.load(path).graph.initializer:
        x = torch.tensor(numpy_helper.to_array(stored))
        for name, parameter in model.named_parameters():
            if x.dtype == parameter.dtype and torch.equal(x, parameter):
                found[stored.name] = (name, False)
            elif x.dtype == parameter.dtype and x.dim() == 2 and torch.equal(x.T, parameter):
                found[stored.name] = (name, True)
    return found


def as_in_pytorch(results: Tensors, prefix: str, names: dict[str, tuple[str, bool]]) -> Tensors:
    """An exporter stores a tied matrix again for its transpose, so the two gradients are added."""
    named = {"output": results[prefix + "output"]}
    for stored, (name, is_transposed) in names.items():
        gradient = results[prefix + stored]
        named[name] = named.get(name, 0) + (gradient.T if is_transposed else gradient)
    return named


def errors(found: Tensors, exact: Tensors, names: list[str], counts: Any) -> list[float]:
    """Of the output, and of all the gradients together."""

    def error(a: torch.Tensor, b: torch.Tensor) -> float:
        return float((a - b).double().norm() / b.double().norm())

    def joined(results: Tensors) -> torch.Tensor:
        return torch.cat([results[name].flatten() for name in names])

    outputs = [torch.where(torch.as_tensor(counts) > 0, x["output"], 0) for x in (found, exact)]
    return [error(*outputs), error(joined(found), joined(exact))]


def check(name: str, options: argparse.Namespace, folder: Path) -> bool:
    torch.manual_seed(0)
    case = CASES[name]()
    case.model.eval()
    with torch.no_grad():
        for parameter in case.model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        emphasis = torch.randn_like(case.model(*case.inputs.values())) * case.counts / 16
    theirs = {p: in_pytorch(case, emphasis, p, options.device) for p in PRECISIONS}
    save_file(case.inputs | {"emphasis": emphasis.contiguous()}, folder / "inputs")
    passes = True
    for exporter in ("torchscript", "dynamo"):
        path = folder / f"{name}-{exporter}.onnx"
        torch.onnx.export(
            case.model,
            tuple(case.inputs.values()),
            path,
            input_names=list(case.inputs),
            opset_version=18,
            dynamo=exporter == "dynamo",
            verbose=False,
        )
        command = [options.driver, path, folder / "inputs", folder / "results", options.device]
        subprocess.run(command, check=True)
        results, names = load_file(folder / "results"), origins(path, case.model)
        compared = sorted({name for name, _ in names.values()})
        is_finite = all(x.isfinite().all() for x in results.values())
        print(
            f"{name}, {exporter}: {len(compared)} of {len(theirs['f32']) - 1} parameters are in the "
            f"file unchanged; {'all' if is_finite else 'NOT all'} results are finite"
        )
        passes &= is_finite
        for precision in PRECISIONS:
            limits = errors(theirs[precision], theirs["f32"], compared, case.counts)
            line = f"  {precision:14} PyTorch {limits[0]:.1e} {limits[1]:.1e}"
            for mode in ("eager", "compiled"):
                ours = as_in_pytorch(results, f"{precision}/{mode}/", names)
                found = errors(ours, theirs["f32"], compared, case.counts)
                is_near = all(a <= max(2 * b, 1e-4) for a, b in zip(found, limits, strict=True))
                line += f"   {mode} {found[0]:.1e} {found[1]:.1e}{'' if is_near else ' FAILS'}"
                passes &= is_near
            print(line, flush=True)
    return passes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--driver", default=Path(__file__).parents[2] / "build/tests/run_precisions"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.backends.cudnn.allow_tf32 = False
    print("Each pair is the error of the output and that of the gradients.")
    with tempfile.TemporaryDirectory() as folder:
        outcomes = [check(name, options, Path(folder)) for name in options.models]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
