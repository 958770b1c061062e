#!/usr/bin/env python3
"""Compiles the workloads' kernels for AMD's RX 7900 XTX with RADV. It needs no GPU.

    scripts/check_radv.py [--driver MANIFEST] [--family navi31] [WORKLOAD...]

Run scripts/test first. Without --driver, Mesa is unpacked from Debian's backports into build/radv,
since Debian 12's own has no cooperative matrices. It fails unless every kernel compiles, every
GEMM and attention kernel on matrices has v_wmma, and no kernel spills to memory. Nothing is timed,
so each problem gets the kernel that the cost model likes best.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
# RADV has matrices of f16 alone, so those that are timed in bf16 are compiled in both.
WORKLOADS = {
    "resnet50-infer-256": ["f16"],
    "resnet50-train": ["f16", "bf16"],
    "bert-infer": ["f16"],
    "vitb16-train": ["f16"],
    "llama1b-decode": ["f16", "bf16"],
}
ON_MATRICES = {"mma_gemm", "attention", "attention_query_gradient", "attention_key_gradients"}


@dataclass
class Kernel:
    name: str
    registers: int
    spills: int
    has_wmma: bool


def fetch_driver() -> Path:
    """Unpacks it with apt's own tools, and changes nothing in the system."""
    folder = BUILD / "radv"
    manifest = folder / "usr/share/vulkan/icd.d/radeon_icd.json"
    if manifest.exists():
        return manifest
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    mirror = subprocess.check_output(
        ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Release: bookworm"], text=True
    ).split()[0]
    keys = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    (folder / "sources.list").write_text(f"deb {keys} {mirror} bookworm-backports main\n")
    apt = ["apt-get", "-qq", f"-oDir::Etc::SourceList={folder}/sources.list"]
    apt += ["-oDir::Etc::SourceParts=-", f"-oDir::State::Lists={folder}/lists"]
    apt += [f"-oDir::Cache={folder}"]
    subprocess.run([*apt, "update"], check=True)
    packages = ["mesa-vulkan-drivers", "libdrm2", "libdrm-amdgpu1"]
    wanted = [f"{package}/bookworm-backports" for package in packages]
    subprocess.run([*apt, "download", *wanted], cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, folder], check=True)
    return manifest


def kernels_in(log: str) -> list[Kernel]:
    def figure(label: str, text: str) -> int:
        found = re.search(rf"^{label}: (\d+)", text, re.M)
        if not found:
            sys.exit(f"RADV printed no figure for {label}. Its log ends:\n{text[-1000:]}")
        return int(found[1])

    return [
        Kernel(
            text.split()[0], figure("VGPRs", text), figure("Spilled VGPRs", text), "v_wmma" in text
        )
        for text in log.split("\nferry's kernel ")[1:]
    ]


def compile_workload(workload: str, dtype: str, manifest: Path, family: str) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as cache:
        settings = {
            "VK_DRIVER_FILES": str(manifest),
            "LD_LIBRARY_PATH": str(manifest.parents[3] / "lib/x86_64-linux-gnu"),
            "RADV_FORCE_FAMILY": family,
            "RADV_DEBUG": "shaders,shaderstats,nocache",
            "FERRY_CACHE_DIR": cache,
            "FERRY_TUNE_SECONDS": "0",
        }
        command = [str(BUILD / "tests/compile_workloads"), workload, dtype]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{workload} did not compile:\n{done.stderr[-2000:]}")
    print(f"\n{workload} in {dtype}, for {done.stdout.strip()}")
    return kernels_in(done.stderr)


def faults_in(kernels: list[Kernel], has_matrices: bool) -> list[str]:
    by_name = defaultdict(list)
    for kernel in kernels:
        by_name[kernel.name].append(kernel)
    faults = []
    print(f"  {'kernel':<28}{'count':>6}{'v_wmma':>8}{'most VGPRs':>12}{'spilling':>10}")
    for name, same in sorted(by_name.items()):
        with_wmma = sum(kernel.has_wmma for kernel in same)
        spilling = sum(kernel.spills > 0 for kernel in same)
        most = max(kernel.registers for kernel in same)
        print(f"  {name:<28}{len(same):>6}{with_wmma:>8}{most:>12}{spilling:>10}")
        if spilling:
            faults.append(f"{spilling} of {name} spill")
        if has_matrices and name in ON_MATRICES and with_wmma < len(same):
            faults.append(f"{len(same) - with_wmma} of {name} have no v_wmma")
    if has_matrices and "mma_gemm" not in by_name:
        faults.append("no GEMM is on matrices")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--driver", type=Path)
    parser.add_argument("--family", default="navi31")
    options = parser.parse_args()
    manifest = (options.driver or fetch_driver()).resolve()
    subprocess.run(["cmake", "--build", BUILD, "--target", "compile_workloads"], check=True)
    faults = []
    for workload in options.workloads:
        for dtype in WORKLOADS.get(workload, ["f16"]):
            kernels = compile_workload(workload, dtype, manifest, options.family)
            faults += [
                f"{workload} in {dtype}: {one}" for one in faults_in(kernels, dtype == "f16")
            ]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
