"""Opens a snapshot: checks that it is whole, and finds its sections without parsing them."""

import codecs
import hashlib
import json
import os
import stat
from collections.abc import Iterator
from typing import IO, NamedTuple, TypeVar

from pydantic import ValidationError

from capi_sync.api.meta import Model
from capi_sync.kube.errors import describe
from capi_sync.operations.snapshot.format import (
    FORMAT,
    MAX_BYTES,
    MAX_LINE_BYTES,
    VERSION,
    End,
    Header,
    Holds,
    Section,
    SnapshotError,
)

_ModelT = TypeVar("_ModelT", bound=Model)
_AGAIN = "Take it again with `capi-sync snapshot -o FILE`"


class _Place(NamedTuple):
    offset: int
    line: int
    lines: int


class SnapshotFile:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self.name, self._line = file, name, 0
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise SnapshotError(f"{name} is not a regular file. Save the snapshot in one first")
        if status.st_size > MAX_BYTES:
            raise SnapshotError(
                f"snapshot {name} is too large: the limit is {MAX_BYTES >> 20} MiB. "
                "Take one for each --namespace"
            )
        first = self._next().removeprefix(codecs.BOM_UTF8)
        self.header, digest = self._read_header(first), hashlib.sha256(first.strip())
        self._places: dict[tuple[Holds, str, str], _Place] = {}
        sections = 0
        while (section := self._parse(Section, line := self._next())).holds != "end":
            key = section.holds, section.cluster, section.kind
            self._places[key] = _Place(file.tell(), self._line, section.lines)
            sections += 1
            digest.update(line.strip())
            for _ in range(section.lines):
                digest.update(self._next().strip())
        self.end = self._parse(End, self._next())
        if self.end.sections != sections:
            raise self.damaged(f"it has {sections} of its {self.end.sections} sections")
        if self.end.sha256 != digest.hexdigest():
            raise self.damaged("its content does not match its checksum")
        if file.read(4096).strip():
            raise self.damaged(f"something follows its end, on line {self._line + 1}")

    def has(self, holds: Holds, cluster: str = "", kind: str = "") -> bool:
        return (holds, cluster, kind) in self._places

    def read(
        self, model: type[_ModelT], holds: Holds, cluster: str = "", kind: str = ""
    ) -> Iterator[_ModelT]:
        """Yield a section's lines. Finish one section before the next."""
        if (place := self._places.get((holds, cluster, kind))) is None:
            where = cluster or "the management cluster"
            raise self.damaged(f"it lacks the {kind or holds} of {where}")
        self._file.seek(place.offset)
        self._line = place.line
        for _ in range(place.lines):
            yield self._parse(model, self._next())

    def damaged(self, why: str) -> SnapshotError:
        return SnapshotError(f"snapshot {self.name} is damaged: {why}. {_AGAIN}")

    def _read_header(self, first: bytes) -> Header:
        try:
            data = json.loads(first.decode())
        except (ValueError, RecursionError):
            data = None
            if f'{{"format":"{FORMAT}"'.encode().startswith(first[:32]) and self._at_end():
                raise self._cut_short() from None
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise SnapshotError(
                f"{self.name} is not a snapshot as `capi-sync snapshot` writes it. "
                "If it is compressed, reformatted or not in UTF-8, undo that first"
            )
        if isinstance(version := data.get("version"), int) and version > VERSION:
            raise SnapshotError(
                f"snapshot {self.name} has the later format version {version}, and this release "
                f"reads up to version {VERSION}. Upgrade capi-sync"
            )
        return self._parse(Header, first)

    def _next(self) -> bytes:
        while line := self._file.readline(MAX_LINE_BYTES + 1):
            self._line += 1
            if len(line) > MAX_LINE_BYTES:
                raise SnapshotError(
                    f"snapshot {self.name} is too large: line {self._line} passes the limit of "
                    f"{MAX_LINE_BYTES >> 20} MiB for one object"
                )
            if not line.isspace():
                return line
        raise self._cut_short()

    def _parse(self, model: type[_ModelT], line: bytes) -> _ModelT:
        try:
            return model.model_validate_json(line)
        except ValidationError as error:
            if not line.endswith(b"\n"):
                raise self._cut_short() from None
            raise self.damaged(f"line {self._line}: {describe(error)}") from None

    def _at_end(self) -> bool:
        return not self._file.read(1)

    def _cut_short(self) -> SnapshotError:
        return SnapshotError(
            f"snapshot {self.name} is cut short: it stops after line {self._line}. "
            "Copy it again, or take a new one"
        )
