"""Times ferry's DataLoader and PyTorch's on one folder of JPEG files, and compares ferry's peak
memory with that for ten times the files. Needs torchvision, and scripts/test to have built.

    python scripts/time_loader.py [--threads N] [--pictures N] [--rounds N]
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import datasets, transforms

PROGRAM = Path(__file__).parent.parent / "build/tests/time_loader"
DIFFERENT_PICTURES = 32


def make_folder(folder: Path, pictures: int) -> Path:
    """500 x 375 at quality 90, as many of ImageNet's are, with detail at every scale."""
    random = np.random.default_rng(0)
    for i in range(pictures):
        path = folder / str(i % 8) / f"{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if i >= DIFFERENT_PICTURES:
            same = i % DIFFERENT_PICTURES
            os.link(path.with_name(f"{same}.jpg"), path)
            continue
        layers = [random.integers(0, 256, (side, side, 3), np.uint8) for side in (4, 16, 64, 256)]
        blend = np.mean([Image.fromarray(layer).resize((500, 375)) for layer in layers], axis=0)
        Image.fromarray(blend.astype(np.uint8)).save(path, quality=90)
    return folder


def time_ferry(folder: Path, threads: int, mode: str) -> list[float]:
    """Seconds, processor seconds and peak megabytes."""
    output = subprocess.check_output([PROGRAM, folder, str(threads), mode], text=True)
    return [float(word) for word in output.split()]


def time_pytorch(folder: Path, threads: int, mode: str) -> list[float]:
    """Seconds and processor seconds."""
    steps = {
        "train": [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()],
        "test": [transforms.Resize(256), transforms.CenterCrop(224)],
    }[mode]
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    data = datasets.ImageFolder(
        folder, transforms.Compose([*steps, transforms.ToTensor(), normalise])
    )
    loader = torch.utils.data.DataLoader(data, batch_size=64, shuffle=True, num_workers=threads)
    start, processor_start = time.perf_counter(), sum(os.times()[:4])
    for _ in loader:
        pass
    return [time.perf_counter() - start, sum(os.times()[:4]) - processor_start]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--pictures", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = make_folder(Path(scratch, "few"), options.pictures)
        for mode in ("train", "test"):
            timers = {"ferry": time_ferry, "PyTorch": time_pytorch}
            rounds = [
                {name: timer(folder, options.threads, mode) for name, timer in timers.items()}
                for _ in range(options.rounds)
            ]
            for name in timers:
                seconds, processor = (statistics.median(r[name][i] for r in rounds) for i in (0, 1))
                print(
                    f"{mode}, {name}: {options.pictures / seconds:.0f} pictures a second, "
                    f"{1000 * processor / options.pictures:.2f} ms of processor time each"
                )
        for pictures in (options.pictures, 10 * options.pictures):
            folder = make_folder(Path(scratch, str(pictures)), pictures)
            peak = time_ferry(folder, options.threads, "train")[2]
            print(f"{pictures} pictures: ferry's peak is {peak:.0f} MB")


if __name__ == "__main__":
    main()
