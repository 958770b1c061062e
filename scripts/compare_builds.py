#!/usr/bin/env python3
"""Times the workloads with two builds of the command in turn, and prints the medians and their ratio.

    scripts/compare_builds.py OLD NEW [--device cuda] [--rounds 5] ["WORKLOAD [OPTION...]"...]

Each build starts with empty caches of its own, so its first round also tunes it.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile

ON_A_GPU = [
    "convnet-train",
    "resnet50-train",
    "mobilenetv2-train",
    "r3d18-train",
    "vitb16-train",
    "resnet50-infer-1",
    "resnet50-infer-256",
]
ON_THE_CPU = ["convnet-train", "resnet50-train --batch 16", "resnet50-infer-1"]


def milliseconds(program: str, workload: str, device: str, caches: str) -> float:
    variables = {"FERRY_CACHE_DIR": f"{caches}/ferry", "CUDA_CACHE_PATH": f"{caches}/cuda"}
    command = [program, "time", *workload.split(), "--device", device]
    return float(json.loads(subprocess.check_output(command, env=os.environ | variables))["ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", nargs=2)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as caches:
        for workload in options.workloads or (ON_THE_CPU if options.device == "cpu" else ON_A_GPU):
            times: list[list[float]] = [[], []]
            for turn in range(options.rounds):
                # Whichever goes second finds the device warmer.
                for side in (turn % 2, 1 - turn % 2):
                    program, own = options.builds[side], f"{caches}/{side}"
                    times[side].append(milliseconds(program, workload, options.device, own))
            old, new = (statistics.median(each) for each in times)
            ranges = "  ".join(f"{min(each):.4g} to {max(each):.4g}" for each in times)
            print(f"{workload:26} {old:8.4g} {new:8.4g} {new / old:6.3f}  {ranges}", flush=True)


if __name__ == "__main__":
    main()
