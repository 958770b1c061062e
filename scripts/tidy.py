#!/usr/bin/env python3
"""Runs clang-tidy on each source, unless it has passed before with the same contents.

    scripts/tidy.py BUILD SOURCE...

BUILD holds compile_commands.json. A pass is remembered in build/cache/tidy under a hash of the
source, the project's headers that it reaches, its command, the checks and clang-tidy's version.

Most of clang-tidy's time goes on the system's headers, so sources are first tried many to a
file. A batch that fails for any reason is tried again in halves, down to single sources.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = ROOT / "build/cache/tidy"
TIDY = "clang-tidy-14"
LARGEST_BATCH = 24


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


@functools.cache
def flags_in(command: str) -> tuple[str, ...]:
    words = shlex.split(command)
    return tuple(word for word in words[1 : words.index("-o")] if not word.endswith("_EXPORTS"))


@functools.cache
def own_names(source: Path) -> set[str]:
    """Roughly, what it declares at the top of its namespaces, where another source's would clash."""
    text = re.sub(r"^(namespace|TEST|using ::|#|//).*", "", source.read_text(), flags=re.MULTILINE)
    heads = re.findall(
        r"^(?:class|struct|enum class|enum) (\w+)|^[\w[].*?\b(?<!:)(\w+)(?:\(|\[| =)",
        text,
        re.MULTILINE,
    )
    return {kind or other for kind, other in heads}


@functools.cache
def kind_of(source: Path, command: str) -> object:
    """Only sources of one kind can share a file."""
    text = source.read_text()
    if not command or re.search("^(#define|using enum)", text, re.MULTILINE):
        return source
    includes = re.findall(r'^#include "(.+?)"', text, re.MULTILINE)
    has_neighbours = any((source.parent / name).is_file() for name in includes)
    namespace = re.findall(r"^namespace (\S+) {", text, re.MULTILINE)[:1]
    return flags_in(command), source.parent if has_neighbours else tuple(namespace)


def batches_of(sources: list[Path], commands: dict[Path, str]) -> list[list[Path]]:
    def fits(source: Path, batch: list[Path]) -> bool:
        ours, theirs = (kind_of(file, commands.get(file, "")) for file in (source, batch[0]))
        return (
            len(batch) < LARGEST_BATCH
            and ours == theirs
            and not any(own_names(source) & own_names(other) for other in batch)
        )

    batches: list[list[Path]] = []
    for source in sources:
        if home := next((batch for batch in batches if fits(source, batch)), None):
            home.append(source)
        else:
            batches.append([source])
    return sorted(batches, key=len, reverse=True)


def pass_together(batch: list[Path], command: str) -> bool:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=PASSES) as joined:
        joined.write("".join(source.read_text() for source in batch))
        joined.flush()
        flags = [*flags_in(command), "-iquote", str(batch[0].parent)]
        return (
            subprocess.run([TIDY, joined.name, "--", *flags], capture_output=True).returncode == 0
        )


def passes_alone(source: Path, build: str) -> bool:
    done = subprocess.run([TIDY, "-p", build, "--quiet", source], capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    build, *names = sys.argv[1:]
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    settings = subprocess.check_output([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    PASSES.mkdir(parents=True, exist_ok=True)
    sources = [Path(name).resolve() for name in names]
    notes = {file: PASSES / key_of(file, commands.get(file, ""), settings) for file in sources}

    def passes(batch: list[Path]) -> bool:
        if len(batch) == 1:
            if not passes_alone(batch[0], build):
                return False
        elif not pass_together(batch, commands[batch[0]]):
            return all([passes(batch[: len(batch) // 2]), passes(batch[len(batch) // 2 :])])
        # Without a command of its own, the headers that a source reaches are not known.
        for source in commands.keys() & batch:
            notes[source].touch()
        return True

    batches = batches_of([source for source in sources if not notes[source].exists()], commands)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        sys.exit(0 if all(list(threads.map(passes, batches))) else 1)


if __name__ == "__main__":
    main()
