#!/usr/bin/env python3
"""Checks ferry against NVIDIA's real libraries and headers. It needs no GPU.

    scripts/check_vendors.py [FOLDER]

Run scripts/build first. micromamba fetches about 2 GB from conda-forge into FOLDER, by default
build/vendors. Every function, constant and struct that ext/*/api.hpp declares is compared with the
vendor's header, and `ferry doctor` must load each library as far as the machine allows.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

PACKAGES = {
    "cuda": [
        "cuda-compat-impl=575.57.08",
        "cuda-cudart-dev_linux-64=12.9",
        "cuda-crt-dev_linux-64=12.9",
        "cuda-cccl_linux-64=12.9",
        "libcublas=12.9",
        "libcublas-dev=12.9",
    ],
    "cudnn-7.6.5": ["cudnn=7.6.5.32=h01f27c4_1"],
    "cudnn-8.9.7": ["cudnn=8.9.7.29=h092f7fd_3"],
    "cudnn-9.10.2": ["libcudnn=9.10.2.21", "libcudnn-dev=9.10.2.21"],
}

# Two types are passed alike if they have the same size and kind, and so have what they point to.
# An opaque or void target matches any.
SAME_ABI = """
#include <type_traits>
template <class Ours, class Theirs> constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>) return false;
  else if constexpr (std::is_pointer_v<Ours>) {
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_void_v<A> || std::is_void_v<B>) return true;
    else return alike<A, B>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}
template <class R, class... A, class S, class... B> constexpr bool alike(R (*)(A...), S (*)(B...)) {
  if constexpr (sizeof...(A) != sizeof...(B)) return false;
  else return alike<R, S>() && (alike<A, B>() && ...);
}
template <class Call> constexpr auto ours = (typename std::remove_extent_t<Call>::Signature*)nullptr;
"""

CUDNN_FIELDS = {
    "algorithm": "algo",
    "status": "status",
    "time": "time",
    "memory": "memory",
    "determinism": "determinism",
    "math": "mathType",
}
CUBLAS_FIELDS = {"algorithm": "algo", "workspace": "workspaceSize", "status": "state"}


def declared_functions(extension: str) -> list[tuple[str, str, str]]:
    """Each function's member, its place in OpenCL's table if it has one, and the vendor's name."""
    text = (ROOT / "ext" / extension / "api.hpp").read_text()
    entry = r'\{\s*(?:library|table,\s*(\d+)),\s*"(\w+)"\}'
    found = []
    for struct, body in re.findall(r"struct (\w*Api) \{(.*?)\n\};", text, re.S):
        for member, entries in re.findall(r"(\w+)(?:\[\d+\] = )?(\{[^;]*\});", body):
            for place, name in re.findall(entry, entries):
                found.append((f"{struct}::{member}", place, name))
    assert len(found) == len(re.findall(entry, text)) > 0, f"cannot parse {extension}/api.hpp"
    return found


def declaration_claims(extension: str, absent: tuple[str, ...] = ()) -> list[str]:
    text = (ROOT / "ext" / extension / "api.hpp").read_text()
    constants = re.findall(r"constexpr \w+ (C[A-Z0-9_]+) = (\S+);", text)
    claims = [f"{name} == {value}" for name, value in constants if name not in absent]
    for member, place, name in declared_functions(extension):
        claims.append(f"alike(ours<decltype({member})>, &::{name})")
        if place:
            claims.append(f"offsetof(cl_icd_dispatch, {name}) == {place} * sizeof(void*)")
    return claims


def offer_claims(theirs: str, fields: dict[str, str]) -> list[str]:
    offsets = [f"offsetof(Offer, {a}) == offsetof({theirs}, {b})" for a, b in fields.items()]
    return [f"sizeof(Offer) == sizeof({theirs})", *offsets]


def cudnn_claims(version: str) -> list[str]:
    since_8 = ("CUDNN_DATA_BFLOAT16", "CUDNN_FMA_MATH")
    claims = declaration_claims("cudnn", since_8 if version.startswith("7") else ())
    source = (ROOT / "ext/cudnn/convolution.cpp").read_text()
    for table, struct, prefix in [
        ("forward", "Fwd", "FWD"),
        ("data_gradient", "BwdData", "BWD_DATA"),
        ("weight_gradient", "BwdFilter", "BWD_FILTER"),
    ]:
        claims += offer_claims(f"cudnnConvolution{struct}AlgoPerf_t", CUDNN_FIELDS)
        entries = source.split(f" {table}_algorithms[] = ")[1].split(";")[0]
        for name, number in re.findall(r'"(?:algo_)?(\w+)", (\d)', entries):
            claims.append(f"CUDNN_CONVOLUTION_{prefix}_ALGO_{name.upper()} == {number}")
    return claims


def prove(title: str, extension: str, header: str, claims: list[str], options: list[str]) -> None:
    """Has the compiler check the claims, with ferry's types and the vendor's constants in view."""
    types = set(re.findall(r"\b(\w*Api|Offer)\b", " ".join(claims)))
    lines = [f'#include "{ROOT}/ext/{extension}/api.hpp"', f"#include <{header}>", SAME_ABI]
    lines += [f"using ferry::core::{extension}::{name};" for name in types]
    lines += [f"static_assert({claim});" for claim in claims]
    compiler = ["c++", "-std=c++20", "-fsyntax-only", "-w", f"-I{ROOT}/src", *options, "-xc++", "-"]
    subprocess.run(compiler, input="\n".join(lines), text=True, check=True)
    print(f"{title}: {len(claims)} declarations agree with {header}")


def examine(extension: str, version: str, folders: list[Path]) -> None:
    """The library must work, or lack nothing but a GPU that it supports."""
    environment = os.environ | {"FERRY_LIBRARY_PATH": ":".join(map(str, folders))}
    command = [str(ROOT / "build/bin/ferry"), "doctor", "--json"]
    status = json.loads(subprocess.check_output(command, env=environment))["extensions"][extension]
    excuses = ["sees no device", "is for GPUs"]
    acceptable = status["functional"] or any(excuse in status["reason"] for excuse in excuses)
    if not acceptable or not status["version"].startswith(version):
        sys.exit(f"{extension} {version} was rejected: {json.dumps(status, indent=2)}")
    print(f"{extension} {status['version']}: {status['reason'] or 'works'}")


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ROOT / "build/vendors").resolve()
    for name, packages in PACKAGES.items():
        if not (folder / name / "lib").exists():
            create = ["micromamba", "create", "--yes", "--no-deps", "--prefix", str(folder / name)]
            channel = ["--override-channels", "--channel", "conda-forge"]
            subprocess.run([*create, *channel, *packages], stdout=sys.stderr, check=True)

    toolkit = [f"-I{folder}/cuda/targets/x86_64-linux/include"]
    libraries = [folder / "cuda/cuda-compat", folder / "cuda/lib"]

    # With this defined, cuda.h declares each function under the name that the driver exports.
    exported = [*toolkit, "-D__CUDA_API_VERSION_INTERNAL"]
    prove("CUDA 12.9", "cuda", "cuda.h", declaration_claims("cuda"), exported)
    driver = ctypes.CDLL(str(libraries[0] / "libcuda.so.1"))
    for _, _, name in declared_functions("cuda"):
        getattr(driver, name)
    examine("cuda", "12.9", libraries)

    claims = declaration_claims("cublas")
    claims += offer_claims("cublasLtMatmulHeuristicResult_t", CUBLAS_FIELDS)
    prove("cuBLAS 12.9", "cublas", "cublasLt.h", claims, toolkit)
    examine("cublas", "12.9", libraries)

    for install in sorted(folder.glob("cudnn-*")):
        version = install.name.removeprefix("cudnn-")
        headers = [f"-I{install}/include", *toolkit]
        prove(f"cuDNN {version}", "cudnn", "cudnn.h", cudnn_claims(version), headers)
        examine("cudnn", version, [install / "lib", *libraries])

    target = ["-DCL_TARGET_OPENCL_VERSION=120"]
    prove("OpenCL", "opencl", "CL/cl_icd.h", declaration_claims("opencl"), target)


if __name__ == "__main__":
    main()
