"""Makes the libraries in a wheel's tree private to it, so that they clash with no others.

    isolate_libraries.py TREE STRIP

A process has one library of each soname, and the first definition of a symbol serves all who ask
for it. NumPy, PyTorch and ONNX Runtime bring C++ and OpenMP runtimes of other ages, and a soname of
our own would not be enough: the two C++ runtimes would still share their locales, and crash. So the
symbols and their versions get private names too.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import lief

Tag = lief.ELF.DynamicEntry.TAG

# Frames can be unwound only by the unwinder that their code calls, and glibc uses the machine's.
# A library that wants only newer arithmetic from libgcc gets the copy.
UNWINDER = "libgcc_s.so.1"


def private_soname(soname: str) -> str:
    return soname.replace(".so", "-ferry.so", 1)


def private_symbol(name: str) -> str:
    """A demangler takes the suffix for a clone's."""
    return name + ".ferry"


def private_version(name: str) -> str:
    return "FERRY_" + name


def elf_hash(name: str) -> int:
    """The System V ABI's, by which the loader compares versions."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ ((value & 0xF0000000) >> 24)) & 0x0FFFFFFF
    return value


def soname_of(binary: Any) -> str | None:
    return str(binary[Tag.SONAME].name) if binary.has(Tag.SONAME) else None


def defined_symbols(library: Any) -> set[str]:
    """Less ferry's own, some of which are looked up by name."""
    names = (symbol.name for symbol in library.dynamic_symbols if symbol.shndx != 0)
    return {name for name in names if name and "ferry" not in name and "PyInit" not in name}


def rename(binary: Any, sonames: set[str], symbols: set[str]) -> None:
    if any(symbol.name.startswith("_Unwind_") for symbol in binary.imported_symbols):
        sonames = sonames - {UNWINDER}

    foreign_versions = set()
    for requirement in binary.symbols_version_requirement:
        versions = list(requirement.get_auxiliary_symbols())
        if requirement.name not in sonames:
            foreign_versions |= {version.other for version in versions}
            continue
        requirement.name = private_soname(requirement.name)
        for version in versions:
            version.name = private_version(version.name)
            version.hash = elf_hash(version.name)
    for definition in binary.symbols_version_definition:
        versions = list(definition.auxiliary_symbols)
        for version in versions:
            version.name = private_version(version.name)
        definition.hash = elf_hash(versions[0].name)

    for symbol in binary.dynamic_symbols:
        is_foreign = symbol.has_version and symbol.symbol_version.value in foreign_versions
        if symbol.name in symbols and not is_foreign:
            symbol.name = private_symbol(symbol.name)
    for entry in binary.dynamic_entries:
        if entry.tag == Tag.SONAME or (entry.tag == Tag.NEEDED and entry.name in sonames):
            entry.name = private_soname(entry.name)


def set_run_path(binary: Any, folders: list[str]) -> None:
    """An RPATH, because unlike a RUNPATH it comes before LD_LIBRARY_PATH."""
    for tag in (Tag.RPATH, Tag.RUNPATH):
        if binary.has(tag):
            folders = folders + list(binary[tag].paths)
            binary.remove(tag)
    binary.add(lief.ELF.DynamicEntryRpath(list(dict.fromkeys(folders))))


def main(tree: Path, strip: str) -> None:
    # A wheel cannot hold links.
    for link in [path for path in tree.rglob("*") if path.is_symlink()]:
        link.unlink()
    paths = [path for path in sorted(tree.rglob("*")) if path.is_file() and lief.is_elf(str(path))]
    for path in paths:
        path.chmod(0o755)
    subprocess.run([strip, "--strip-unneeded", *paths], check=True)

    binaries: dict[Path, Any] = {path: lief.ELF.parse(path) for path in paths}
    sonames = {soname for soname in map(soname_of, binaries.values()) if soname}
    libraries = [binary for binary in binaries.values() if not binary.has_interpreter]
    symbols = set().union(*map(defined_symbols, libraries))
    for path, binary in binaries.items():
        soname = soname_of(binary)
        rename(binary, sonames, symbols)
        set_run_path(binary, ["$ORIGIN/" + os.path.relpath(tree / "lib/ferry", path.parent)])
        renamed = path.with_name(private_soname(soname)) if soname else path
        path.unlink()
        binary.write(renamed)
        renamed.chmod(0o755)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
