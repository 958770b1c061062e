#!/usr/bin/env python3
"""Fails if a file includes what its folder may not see. docs/architecture.md has the order."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# These need no code from libferry, so the layers below it may use them too.
HEADER_ONLY = {"ferry/dtype.hpp", "ferry/error.hpp", "ferry/export.hpp", "ferry/shape.hpp"}
# The headers of POSIX, Linux and glibc. iconv.h is a library's, and so is not among them.
SYSTEM_HEADER = re.compile(
    r"(sys|linux|asm|asm-generic|bits|gnu|net|netinet|arpa)/.*|csignal|"
    r"(aio|alloca|byteswap|cpio|dirent|dlfcn|elf|endian|err|error|execinfo|fcntl|features|fmtmsg"
    r"|fnmatch|fts|ftw|getopt|glob|grp|ifaddrs|langinfo|libgen|link|malloc|mntent|monetary|mqueue"
    r"|ndbm|netdb|nl_types|numa|numaif|paths|poll|pthread|pty|pwd|regex|sched|search|semaphore"
    r"|signal|spawn|strings|syscall|sysexits|syslog|tar|termios|ucontext|ulimit|unistd|utime|utmp"
    r"|utmpx|wait|wordexp)\.h"
)


def folders_in_order() -> list[str]:
    rows = (ROOT / "docs/architecture.md").read_text().splitlines()
    cells = [row.split("|")[1] for row in rows if row.startswith("| `src/")]
    return re.findall(r"`src/([\w/]+)`", "".join(cells))


def visible_from(file: Path, order: list[str]) -> list[str]:
    """What the paths that the file includes may start with."""

    def down_to(last: str) -> list[str]:
        folders = order[: order.index(last) + 1]
        return [f"{folder}/" for folder in folders] + [
            *(["ferry/"] if "tensor" in folders else HEADER_ONLY)
        ]

    match file.parts[0]:
        case "include" | "examples":
            return ["ferry/"]
        case "ext":
            return [*down_to("autotune"), "backends/gpu/language/"]
        case "bindings":
            return down_to(order[-1])
        case "cli":
            return [*down_to("compile"), "descriptions/", "ferry/"]
    for folder in sorted(order, key=len, reverse=True):
        if file.is_relative_to(f"src/{folder}"):
            # The command compiles this one too, and has only what libferry exports.
            return (
                [*down_to("base"), f"{folder}/", "ferry/"]
                if folder == "descriptions"
                else down_to(folder)
            )
    sys.exit(f"{file}: docs/architecture.md does not list its folder")


def faults_in(file: Path, order: list[str]) -> list[str]:
    visible = tuple(visible_from(file, order))
    may_name_system = file.parts[0] == "examples" or (
        file.is_relative_to("src/platform") and file.suffix == ".cpp"
    )
    faults = []
    for number, line in enumerate((ROOT / file).read_text().splitlines(), 1):
        if not (found := re.match(r'\s*#\s*include\s*([<"])(.*?)[>"]', line)):
            continue
        path = found[2]
        if SYSTEM_HEADER.fullmatch(path) and not may_name_system:
            faults.append(f"{file}:{number}: only a .cpp file in src/platform may include {path}")
            continue
        if found[1] == "<":
            allowed = file.parts[0] != "include" or re.fullmatch(r"\w+|std\w+\.h", path) is not None
        else:
            beside = (ROOT / file).parent / path
            is_own = file.parts[0] in ("bindings", "cli", "ext") and beside.exists()
            allowed = path.startswith(visible) or (is_own and stays_inside(file, beside))
        if not allowed:
            faults.append(f"{file}:{number}: this folder may not include {path}")
    return faults


def stays_inside(file: Path, included: Path) -> bool:
    """An extension keeps to its own folder, and the command to the command's."""
    home = ROOT.joinpath(*file.parts[: 2 if file.parts[0] == "ext" else 1])
    return included.resolve().is_relative_to(home)


def main() -> None:
    order = folders_in_order()
    files = [
        file.relative_to(ROOT)
        for top in ("include", "src", "bindings", "ext", "cli", "examples")
        for file in sorted((ROOT / top).rglob("*"))
        if file.suffix in (".h", ".hpp", ".cpp")
    ]
    if faults := [fault for file in files for fault in faults_in(file, order)]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
