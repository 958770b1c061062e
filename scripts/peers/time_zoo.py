#!/usr/bin/env python3
"""Times ferry, with the driver alone and empty caches, against PyTorch's faster mode on a GPU.

    scripts/peers/time_zoo.py [--build FOLDER] [--profiles FOLDER] [GROUP or CASE ...]

The groups are zoo, others and workloads. It needs the build of scripts/test, and torch,
torchvision, transformers and onnxscript. Each case has a process in which PyTorch exports and
compiles it. When all are ready they are timed one by one. It prints a Markdown table.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

GROUPS = {
    "zoo": """convnext-infer efficientnet-infer swin-infer densenet-infer resnext-infer regnet-infer
        shufflenet-infer deeplab-infer unet-infer bert-infer whisper-infer llama-infer
        convnext-train swin-train unet-train bert-train gpt2-train lstm-train llama1b-decode""",
    "others": """vgg-infer inception-infer mnasnet-infer mobilenetv3-infer squeezenet-infer
        lraspp-infer retinanet-infer edsr-infer gru-infer wav2vec-infer segformer-infer
        edsr-train""",
    "workloads": "convnet-train resnet50-train vitb16-train resnet50-infer-1 resnet50-infer-256",
}

Step = Callable[[], object]


def export(network: Any, folder: Path, infers: bool) -> None:
    """Also saves the first sample's output in f32, and as PyTorch gives it in the file's dtype."""
    import numpy
    import torch

    class Picked(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = network.model

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return network.pick(self.model(*inputs, **network.options))

    picked = Picked()
    with torch.no_grad():
        # With random weights, only the batch's own statistics keep the activations in range.
        for module in picked.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        picked.train()(*network.inputs)
        numpy.save(folder / "exact.npy", picked.eval()(*network.inputs)[0].cpu().numpy())
        if infers:
            picked.half()
            network.inputs = [x.half() if x.is_floating_point() else x for x in network.inputs]
        numpy.save(folder / "torch.npy", picked(*network.inputs)[0].float().cpu().numpy())
        torch.onnx.export(
            picked,
            tuple(network.inputs),
            str(folder / "model.onnx"),
            opset_version=18,
            dynamo=network.needs_dynamo,
        )
    for number, x in enumerate(network.inputs):
        numpy.save(folder / f"input{number}.npy", x.cpu().numpy())


def torch_steps(case: str, network: Any, has_labels: bool) -> dict[str, Step]:
    """One for each mode, set up as the same case is in ferry."""
    import torch
    import torch._inductor.config

    model, inputs = network.model, network.inputs
    if inputs[0].dim() == 4:
        model.to(memory_format=torch.channels_last)
        inputs = [inputs[0].contiguous(memory_format=torch.channels_last)]

    def forward() -> torch.Tensor:
        return network.pick(model(*inputs, **network.options))

    if "train" not in case:
        decodes = "decode" in case
        dtype = torch.bfloat16 if decodes else torch.float16
        model.eval().to(dtype).requires_grad_(False)
        inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
        torch._inductor.config.freezing = not decodes
        torch._inductor.config.coordinate_descent_tuning = decodes
        return {
            "eager": torch.no_grad()(forward),
            "compiled": torch.no_grad()(torch.compile(forward)),
        }

    if case == "resnet50-train":
        optimiser = torch.optim.SGD(model.parameters(), 0.01, 0.9, fused=True)
    else:
        optimiser = torch.optim.Adam(model.parameters(), 1e-5, fused=True, capturable=True)
    rows = len(inputs[0]) if inputs[0].is_floating_point() else inputs[0].numel()
    labels = torch.randint(10, (rows,), device=inputs[0].device)
    mixes = case != "convnet-train"

    def loss() -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, mixes, cache_enabled=False):
            if has_labels:
                return torch.nn.functional.cross_entropy(forward(), labels)
            return forward().float().square().mean()

    def step_of(find_loss: Callable[[], torch.Tensor]) -> Step:
        def step() -> None:
            optimiser.zero_grad()
            find_loss().backward()
            optimiser.step()

        return step

    return {"eager": step_of(loss), "compiled": step_of(torch.compile(loss))}


def torch_milliseconds(step: Step) -> float:
    """Under a CUDA graph if it can be captured. The median of five rounds."""
    import torch

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    try:
        with torch.cuda.stream(side):
            step()
            step()
        side.synchronize()
        with torch.cuda.graph(graph, stream=side):
            step()
        step = graph.replay
    except RuntimeError as error:
        print("It runs without a graph:", error, flush=True)

    def each_of(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start) / count

    each_of(2)
    count = max(3, int(200 / each_of(2)))
    return statistics.median(each_of(count) for _ in range(5))


def serve(case: str, folder: Path, parent: Connection, gpu_memory: Any) -> None:
    """Says when it is ready, waits for its turn, and sends each mode's time."""
    with open(folder / "log", "w") as log:
        for stream in sys.stdout, sys.stderr:
            os.dup2(log.fileno(), stream.fileno())
    os.environ.update(OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="2")
    import torch
    import zoo_networks

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    is_built = case in zoo_networks.BUILT
    with torch.device("cuda"):
        network = zoo_networks.BUILT[case]() if is_built else None
    network = network or zoo_networks.EXPORTED[case.split("-")[0]]()
    network.model.cuda()
    network.inputs = [x.cuda() for x in network.inputs]
    if not is_built:
        export(network, folder, "infer" in case)
    torch.set_float32_matmul_precision("high")
    steps = torch_steps(case, network, is_built and case != "lstm-train")
    torch.cuda.empty_cache()
    # A training step takes up to a fifth of the GPU's memory.
    with gpu_memory if "train" in case else contextlib.nullcontext():
        steps["compiled"]()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    parent.send("ready")
    parent.recv()
    for mode in "compiled", "eager":
        parent.send(torch_milliseconds(steps[mode]))


def ferry_figures(case: str, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    import numpy

    if (folder / "model.onnx").exists():
        command = [options.build / "tests/time_network", case.split("-")[1], folder]
    elif case == "lstm-train":
        command = [options.build / "tests/time_network", "lstm"]
    else:
        command = [options.build / "bin/ferry", "time", case]
    settings = {
        "FERRY_DISABLE": "cudnn,cublas",
        "FERRY_CACHE_DIR": str(folder / "cache"),
        "CUDA_CACHE_PATH": str(folder / "driver-cache"),
    }
    done = subprocess.run(
        command + ["--profile"] * bool(options.profiles),
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr[-500:])
    if options.profiles:
        with open(options.profiles / "profiles.txt", "a") as file:
            print("==", case, done.stdout, done.stderr, sep="\n", file=file)
    figures = json.loads(done.stdout)
    if (folder / "ferry.npy").exists():
        exact = numpy.load(folder / "exact.npy")
        for side in "ferry", "torch":
            error = numpy.load(folder / f"{side}.npy") - exact
            figures[side] = numpy.linalg.norm(error) / numpy.linalg.norm(exact)
    return figures


def received(child: Connection, deadline: float) -> Any:
    """None if the process has failed or is late."""
    try:
        return child.recv() if child.poll(max(0, deadline - time.monotonic())) else None
    except EOFError:
        return None


def time_torch(folders: dict[str, Path], seconds: float) -> dict[str, list[float]]:
    """For each case that was ready in time: compiled, and then eager."""
    context = multiprocessing.get_context("spawn")
    gpu_memory, deadline, servers = context.Semaphore(6), time.monotonic() + seconds, {}
    for case, folder in folders.items():
        ours, theirs = context.Pipe()
        servers[case] = ours, context.Process(target=serve, args=(case, folder, theirs, gpu_memory))
        servers[case][1].start()
        theirs.close()
    for case, (pipe, process) in list(servers.items()):
        if received(pipe, deadline) is None:
            process.kill()
            del servers[case]
    times = {}
    for case, (pipe, process) in servers.items():
        pipe.send("go")
        found = [received(pipe, time.monotonic() + 60) for _ in range(2)]
        times[case] = [ms for ms in found if ms is not None]
        process.kill()
        process.join()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["zoo"])
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    parser.add_argument("--profiles", type=Path, help="a folder for the kernels' times")
    parser.add_argument("--seconds", type=float, default=900, help="for PyTorch to compile in")
    parser.add_argument("--work", type=Path, help="a folder in which to keep the exports")
    options = parser.parse_args()
    cases = [case for word in options.cases for case in GROUPS.get(word, word).split()]
    with tempfile.TemporaryDirectory() as scratch:
        folders = {case: Path(options.work or scratch, case) for case in cases}
        for folder in folders.values():
            folder.mkdir(parents=True)
        peers, ratios = time_torch(folders, options.seconds), []
        print("| Case | ferry | Compiled, eager | Ratio | First step, s | GB | Errors |")
        print("|---" * 7 + "|")
        for case, folder in folders.items():
            if not peers.get(case):
                print(case, "failed in PyTorch:", (folder / "log").read_text()[-500:], flush=True)
                continue
            ours = ferry_figures(case, folder, options)
            ratios.append(ours["ms"] / min(peers[case]))
            theirs = ", ".join(f"{ms:.4g}" for ms in peers[case])
            errors = f"{ours['ferry']:.2g} ({ours['torch']:.2g})" if "ferry" in ours else ""
            print(
                f"| {case} | {ours['ms']:.4g} | {theirs} | {ratios[-1]:.3f} "
                f"| {ours['first_step_s']:.1f} | {ours['reserved_gb']:.3g} | {errors} |",
                flush=True,
            )
    if ratios:
        print(f"\nThe ratios' geometric mean is {statistics.geometric_mean(ratios):.3f}.")
    sys.exit(len(ratios) < len(cases))


if __name__ == "__main__":
    main()
