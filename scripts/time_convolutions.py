#!/usr/bin/env python3
"""Adds up the times of ResNet-50's convolutions at batch 256, in each direction.

    scripts/time_convolutions.py [--ferry PATH] [--engine gpu|opencl] [--dt bf16|f32]

Set FERRY_DISABLE=cudnn,cublas to time ferry's own kernels alone.
"""

import argparse
import collections
import subprocess

Layer = tuple[int, int, int, int, int]  # input channels, side, output channels, taps, stride
STEM: Layer = (3, 224, 64, 7, 2)


def layers() -> collections.Counter[Layer]:
    found = collections.Counter([STEM])
    inputs, side = 64, 56
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            if block == 0:
                found[inputs, side, 4 * width, 1, stride] += 1
            found[inputs, side, width, 1, 1] += 1
            found[width, side, width, 3, stride] += 1
            inputs, side = 4 * width, side // stride
            found[width, side, inputs, 1, 1] += 1
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ferry", default="build/bin/ferry")
    parser.add_argument("--engine", default="gpu")
    parser.add_argument("--dt", default="bf16")
    options = parser.parse_args()
    total = 0.0
    for direction in ("FWD_D", "BWD_D", "BWD_W"):
        counts = layers()
        if direction == "BWD_D":
            del counts[STEM]  # Training needs no gradient of the images.
        command = [options.ferry, "bench", "--mode=P", f"--engine={options.engine}", "--conv"]
        command += ["--max-ms-per-prb=20", "--mb=256", f"--dt={options.dt}", f"--dir={direction}"]
        command += [f"ic{c}ih{h}oc{o}kh{k}sh{s}ph{k // 2}" for c, h, o, k, s in counts]
        lines = subprocess.check_output(command, text=True).splitlines()
        times = [float(line.split(",")[-2]) for line in lines if line.startswith("perf,")]
        ms = sum(time * count for time, count in zip(times, counts.values(), strict=True))
        print(f"{direction} {ms:.2f} ms")
        total += ms
    print(f"total {total:.2f} ms")


if __name__ == "__main__":
    main()
