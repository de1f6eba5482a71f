"""The files that `-f` names."""

import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from capi_sync.api.text import some
from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.kustomize import kustomize_inputs

MAX_ENTRIES = 100_000
MAX_TREE_BYTES = 64 * 2**20
"""Both are for all that `-R` finds."""

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass
class Found:
    files: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The subdirectories that were not read."""

    @property
    def warnings(self) -> list[str]:
        if not self.skipped:
            return []
        noun = "subdirectories" if self.skipped[1:] else "subdirectory"
        return [f"skipped the {noun} {some(self.skipped)}. Pass -R to read subdirectories"]


def find_files(
    names: Sequence[str], *, recursive: bool = False, may_be_empty: bool = False
) -> Found:
    """Return each file itself, and each directory's YAML and JSON files in order.

    What a kustomization among them lists as anything but objects is left out.
    """
    found = Found()
    for name in names:
        try:
            is_directory = name != "-" and Path(name).is_dir()
            below = _walk(Path(name), recursive) if is_directory else Found([name])
        except OSError as error:
            where = error.filename or name
            raise CommandError(f"cannot read {where}: {error.strerror}. Check the path") from None
        if not below.files and (below.skipped or not may_be_empty):
            fix = "Pass -R to read its subdirectories" if below.skipped else "Check the path"
            raise CommandError(f"{name} holds no {', '.join(_SUFFIXES)} file. {fix}")
        found.files += below.files
        found.skipped += below.skipped
    once: dict[object, str] = {}
    for file in found.files:
        once.setdefault(file if file == "-" else Path(file).absolute(), file)
    inputs = set(kustomize_inputs(list(once.values())))
    found.files = [file for file in once.values() if file not in inputs]
    named = {Path(name) for name in names}
    found.skipped = [each for each in found.skipped if Path(each) not in named]
    return found


def _walk(top: Path, recursive: bool) -> Found:
    found, pending, seen, entries, size = Found(), [top], {top.resolve()}, 0, 0
    while pending:
        directories = []
        for item in sorted(pending.pop().iterdir()):
            entries += 1
            # Names that start with a dot are `.git`, `.github`, and editors' and macOS's litter.
            if item.name.startswith("."):
                continue
            is_directory = item.is_dir()
            named = item.suffix.lower() in _SUFFIXES or item.name == "Kustomization"
            # For a link that leads nowhere, `stat` raises.
            if not (is_directory or (named and stat.S_ISREG(item.stat().st_mode))):
                continue
            # A link may lead back up the tree, or to something that is read under its own name.
            if (real := item.resolve()) in seen:
                continue
            seen.add(real)
            if is_directory:
                directories.append(item)
            else:
                found.files.append(str(item))
                size += item.stat().st_size
        if not recursive:
            found.skipped = list(map(str, directories))
        elif entries > MAX_ENTRIES or size > MAX_TREE_BYTES:
            raise CommandError(
                f"{top} passes the limit for -R of {MAX_ENTRIES:,} entries, or of "
                f"{MAX_TREE_BYTES >> 20} MiB of YAML and JSON. Name the directories that matter"
            )
        else:
            pending += reversed(directories)
    return found
