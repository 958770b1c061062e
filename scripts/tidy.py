#!/usr/bin/env python3
"""Runs clang-tidy on each source, unless it has passed before with the same contents.

    scripts/tidy.py BUILD SOURCE...

BUILD holds compile_commands.json. A pass is remembered in build/cache/tidy under a hash of the
source, the project's headers that it reaches, its command, the checks and clang-tidy's version.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = ROOT / "build/cache/tidy"
TIDY = "clang-tidy-14"


@functools.cache
def included_by(file: Path, folders: tuple[Path, ...]) -> list[Path]:
    """Under any condition, which can only make a pass be forgotten sooner."""
    names = re.findall(r'^\s*#\s*include [<"](.+?)[>"]', file.read_text(), re.MULTILINE)
    paths = (folder / name for name in names for folder in (file.parent, *folders))
    return [path.resolve() for path in paths if path.is_file()]


def key_of(source: Path, command: str, settings: bytes) -> str:
    folders = tuple(Path(folder) for folder in re.findall(r" -I(\S+)", command))
    reached, waiting = {source}, [source]
    while waiting:
        found = set(included_by(waiting.pop(), folders)) - reached
        reached |= found
        waiting += found
    contents = b"".join(hashlib.sha256(file.read_bytes()).digest() for file in sorted(reached))
    return hashlib.sha256(settings + command.encode() + contents).hexdigest()


def main() -> None:
    build, *sources = sys.argv[1:]
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    settings = subprocess.check_output([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    PASSES.mkdir(parents=True, exist_ok=True)

    def passes(name: str) -> bool:
        source = Path(name).resolve()
        note = PASSES / key_of(source, commands.get(source, ""), settings)
        if note.exists():
            return True
        done = subprocess.run([TIDY, "-p", build, "--quiet", name], capture_output=True, text=True)
        if done.returncode != 0:
            print(done.stdout + done.stderr, flush=True)
        # Without a command of its own, the headers that it reaches are not known.
        elif source in commands:
            note.touch()
        return done.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        sys.exit(0 if all(list(threads.map(passes, sources))) else 1)


if __name__ == "__main__":
    main()
