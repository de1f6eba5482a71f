"""Reading YAML and JSON files as people save them, within limits, keeping line numbers."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from capi_sync.cli.errors import CommandError

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 250_000
"""In one file, with every alias expanded."""

_SUFFIXES = (".yaml", ".yml", ".json")
_Loader: type[yaml.SafeLoader] = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

FieldPath = Sequence[str | int]


class BadFile(CommandError):
    """A file was read, and its content is not acceptable."""

    def __init__(self, file: str, line: int | None, problem: str) -> None:
        self.where = f"{file}:{line}" if line else file
        self.problem = problem
        super().__init__(f"{self.where}: {problem}")


@dataclass(frozen=True)
class Document:
    file: str
    data: Any
    _tree: yaml.Node

    def where(self, path: FieldPath = ()) -> str:
        """Return `FILE:LINE` for a field, or for its nearest parent that is there."""
        return f"{self.file}:{self.line(path)}"

    def line(self, path: FieldPath = ()) -> int:
        return self._find(path)[1] + 1

    def spelling(self, path: FieldPath) -> str | None:
        """Return a scalar as it was typed: `1.30`, where the data holds 1.3."""
        node = self._find(path)[0]
        return str(node.value) if isinstance(node, yaml.ScalarNode) else None

    def child(self, *path: str | int) -> "Document":
        data = self.data
        for part in path:
            data = data[part]
        return Document(self.file, data, self._find(path)[0] or self._tree)

    def _find(self, path: FieldPath) -> tuple[yaml.Node | None, int]:
        node, line = self._tree, self._tree.start_mark.line
        for part in path:
            children: dict[object, tuple[yaml.Node, yaml.Node]] = {}
            if isinstance(node, yaml.MappingNode):
                children = {key.value: (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                children = {index: (item, item) for index, item in enumerate(node.value)}
            if part not in children:
                return None, line
            marker, node = children[part]
            line = marker.start_mark.line
        return node, line


def expand(name: str) -> list[str]:
    """Return the file itself, or a directory's YAML and JSON files in order."""
    path = Path(name)
    try:
        if name == "-" or not path.is_dir():
            return [name]
        # Names that start with a dot are editors' and macOS's litter.
        files = [
            str(item)
            for item in sorted(path.iterdir())
            if item.suffix.lower() in _SUFFIXES and item.is_file() and item.name[0] != "."
        ]
    except OSError as error:
        raise CommandError(f"cannot read {name}: {error.strerror}. Check the path") from None
    if not files:
        raise CommandError(f"{name} holds no {', '.join(_SUFFIXES)} file. Check the path")
    return files


def label_of(name: str) -> str:
    return "standard input" if name == "-" else name


def read_documents(name: str) -> list[Document]:
    """Return the documents that are not empty in a file, or in standard input for `-`."""
    label = label_of(name)
    try:
        if name == "-":
            content = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(name).open("rb") as file:
                content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"cannot read {label}: {error.strerror}. Check the path") from None
    if len(content) > MAX_BYTES:
        raise BadFile(label, None, f"larger than the limit of {MAX_BYTES >> 20} MiB. Split it")
    try:
        _check_limits(label, content)
        return list(_documents(label, content))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = f"not valid YAML: {error.problem}. Check the indentation and quotes"
        raise BadFile(label, mark.line + 1 if mark else None, problem) from None
    except yaml.YAMLError:
        raise BadFile(label, None, "not text in UTF-8 or UTF-16. Save it as UTF-8") from None


def _check_limits(label: str, content: bytes) -> None:
    """Measure from the parser's events, before anything recurses or expands an alias."""
    anchors: dict[str, tuple[int, int]] = {}
    open_: list[tuple[str | None, int]] = []
    deepest: list[int] = [0]
    values = 0
    for event in yaml.parse(content, Loader=_Loader):
        line = event.start_mark.line + 1 if event.start_mark else None
        if isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in open_):
                raise BadFile(label, line, f"the alias *{event.anchor} contains itself")
            size, depth = anchors.get(str(event.anchor), (1, 0))
            values += size
            deepest[-1] = max(deepest[-1], len(open_) + depth)
        elif isinstance(event, yaml.ScalarEvent):
            # Aliases of one long text are as costly as many values.
            size = 1 + len(event.value) // 256
            values += size
            anchors[str(event.anchor)] = (size, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_.append((event.anchor, values))
            deepest.append(len(open_))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = open_.pop(), deepest.pop()
            anchors[str(anchor)] = (values - before, depth - len(open_))
            deepest[-1] = max(deepest[-1], depth)
        if deepest[-1] > MAX_DEPTH:
            raise BadFile(label, line, f"nested deeper than the limit of {MAX_DEPTH} levels")
        if values > MAX_VALUES:
            problem = f"more than the limit of {MAX_VALUES:,} values, aliases expanded. Split it"
            raise BadFile(label, line, problem)


def _documents(label: str, content: bytes) -> Iterator[Document]:
    loader = _Loader(content)
    try:
        while loader.check_node():
            if (tree := loader.get_node()) is None:
                continue
            _normalise(label, tree, set())
            try:
                data = loader.construct_document(tree)
            except (ValueError, KeyError, AttributeError) as error:
                problem = f"a value does not fit its type ({error}). Put it in quotes"
                raise BadFile(label, tree.start_mark.line + 1, problem) from None
            if data is not None:
                yield Document(label, data, tree)
    finally:
        loader.dispose()


def _normalise(label: str, node: yaml.Node, seen: set[int]) -> None:
    """Read as kubectl does, where keys and dates are text, and refuse a repeated key."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if node.tag in ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value"):
        node.tag = "tag:yaml.org,2002:str"
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _normalise(label, item, seen)
    elif isinstance(node, yaml.MappingNode):
        names = set()
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise BadFile(label, line, "a key must be text. Is a template left unrendered?")
            if key.tag != "tag:yaml.org,2002:merge":
                key.tag = "tag:yaml.org,2002:str"
                if key.value in names:
                    problem = f"the key {key.value!r} appears twice. Remove one, or add a `---`"
                    raise BadFile(label, line, problem)
                names.add(key.value)
            _normalise(label, value, seen)
