"""Reading YAML and JSON files as people save them, within limits, keeping line numbers."""

import codecs
import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.variables import SUBSTITUTE
from capi_sync.cli.scalars import key_survives, read_plain

if TYPE_CHECKING:
    _SafeLoader = yaml.SafeLoader
else:
    _SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 250_000
"""In one file, with every alias expanded."""

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_SYNTAX_FIXES = {
    "```": "Remove the Markdown fence",
    "\N{NO-BREAK SPACE}": "Replace the no-break spaces here with plain ones",
    "\t": "Indent with spaces, not tabs",
    "${": f"Check the indentation and quotes. {SUBSTITUTE}",
}
_CORE = "tag:yaml.org,2002:"
_PLAIN = "?"
"""YAML's own name for the tag of a scalar that has no quotes."""
_TAGGED = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}
_SURROGATES = re.compile(rb"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)

FieldPath = Sequence[str | int]
_Children = dict[object, tuple[yaml.Node, yaml.Node]]


class _Loader(_SafeLoader):
    def resolve(self, kind: type[yaml.Node], value: str, implicit: Any) -> str:
        if kind is yaml.ScalarNode:
            return _PLAIN if implicit[0] else f"{_CORE}str"
        return f"{_CORE}{'seq' if kind is yaml.SequenceNode else 'map'}"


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
    _index: dict[int, _Children] = field(default_factory=dict, compare=False, repr=False)
    """Each node's children, so that many findings in one large map stay cheap."""

    def where(self, path: FieldPath = ()) -> str:
        """Return `FILE:LINE` for a field, or for its nearest parent that is there."""
        return f"{self.file}:{self.line(path)}"

    def line(self, path: FieldPath = ()) -> int:
        return self._find(path)[1] + 1

    def spelling(self, path: FieldPath) -> str | None:
        """Return a scalar as it was typed: `1.30`, where the data holds 1.3."""
        node = self._find(path)[0]
        return str(node.value) if isinstance(node, yaml.ScalarNode) else None

    def misread_keys(self) -> Iterator[tuple[str | int, ...]]:
        """Yield the unquoted keys that kubectl would change. `data` has them as typed."""
        return _misread_keys(self._tree, ())

    def child(self, *path: str | int) -> "Document":
        data = self.data
        for part in path:
            data = data[part]
        return Document(self.file, data, self._find(path)[0] or self._tree)

    def _find(self, path: FieldPath) -> tuple[yaml.Node | None, int]:
        node, line = self._tree, self._tree.start_mark.line
        for part in path:
            children = self._children(node)
            if part not in children:
                return None, line
            marker, node = children[part]
            line = marker.start_mark.line
        return node, line

    def _children(self, node: yaml.Node) -> _Children:
        if id(node) not in self._index:
            children: _Children = {}
            if isinstance(node, yaml.MappingNode):
                children = {key.value: (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                children = {index: (item, item) for index, item in enumerate(node.value)}
            self._index[id(node)] = children
        return self._index[id(node)]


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
    content = _join_surrogates(content)
    try:
        _check_limits(label, content)
        return list(_documents(label, content))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(label, content, error) from None
    except yaml.YAMLError:
        problem = "not text in UTF-8 or UTF-16, or it holds a control character. Save it as UTF-8"
        raise BadFile(label, None, problem) from None


def _syntax_error(label: str, content: bytes, error: yaml.MarkedYAMLError) -> BadFile:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 0
    if "nesting depth" in str(error.problem):
        # libyaml scans ahead of its events, and so can reach its own limit first.
        return BadFile(label, line, _TOO_DEEP)
    nearby = b"".join(content.splitlines()[max(line - 2, 0) : line])
    fixes = (fix for sign, fix in _SYNTAX_FIXES.items() if sign.encode() in nearby)
    fix = next(fixes, "Check the indentation and quotes")
    return BadFile(label, line, f"not valid YAML: {error.problem}. {fix}")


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
            raise BadFile(label, line, _TOO_DEEP)
        if values > MAX_VALUES:
            problem = f"more than the limit of {MAX_VALUES:,} values, aliases expanded. Split it"
            raise BadFile(label, line, problem)


def _documents(label: str, content: bytes) -> Iterator[Document]:
    loader = _Loader(content)
    try:
        while loader.check_node():
            tree = loader.get_node()
            if tree is not None and (data := _construct(label, tree)) is not None:
                yield Document(label, data, tree)
    finally:
        loader.dispose()


def _construct(label: str, node: yaml.Node) -> Any:
    """Build JSON's types as kubectl does. The limits have bounded the depth and the aliases."""
    line, tag = node.start_mark.line + 1, node.tag.removeprefix(_CORE)
    if isinstance(node, yaml.SequenceNode) and tag == "seq":
        return [_construct(label, item) for item in node.value]
    if isinstance(node, yaml.MappingNode) and tag == "map":
        _merge_keys(label, node)
        return {key.value: _construct(label, value) for key, value in node.value}
    if isinstance(node, yaml.ScalarNode):
        if tag in ("str", "timestamp"):
            return node.value
        value = read_plain(node.value)
        if tag == _PLAIN or type(value) in _TAGGED.get(tag, ()):
            return value
    shown = node.tag.replace(_CORE, "!!")
    problem = f"the YAML tag {shown} does not fit here. Remove it, or put the value in quotes"
    raise BadFile(label, line, problem)


def _merge_keys(label: str, node: yaml.MappingNode) -> None:
    """Replace each `<<` by the keys that it brings, and refuse a repeated key."""
    pairs: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    own = set()
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise BadFile(label, line, "a key must be text. Is a template left unrendered?")
        if (key.tag, key.value) != (_PLAIN, "<<"):
            if key.value in own:
                problem = f"the key {key.value!r} appears twice. Remove one, or add a `---`"
                raise BadFile(label, line, problem)
            own.add(key.value)
            pairs[key.value] = key, value
            continue
        for source in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
            if not isinstance(source, yaml.MappingNode):
                raise BadFile(label, line, "`<<` takes a map or a list of maps, as in `<<: *name`")
            _merge_keys(label, source)
            merged = {pair[0].value: pair for pair in source.value}
            if both := own & merged.keys():
                # YAML lets the key win and kubectl the merge, so either reading would surprise.
                problem = f"kubectl lets `<<` override {min(both)!r} above it. Move `<<` to the top"
                raise BadFile(label, line, problem)
            pairs |= merged
    node.value = list(pairs.values())


def _misread_keys(node: yaml.Node, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _misread_keys(item, (*path, index))
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if key.tag == _PLAIN and not key_survives(key.value):
                yield (*path, key.value)
            yield from _misread_keys(value, (*path, key.value))


def _join_surrogates(content: bytes) -> bytes:
    """Respell JSON's escape for a character past U+FFFF, the one part of JSON that YAML lacks."""

    def join(match: re.Match[bytes]) -> bytes:
        return rb"\U%08x" % ord(json.loads(b'"%s"' % match[0])) if match[1] else match[0]

    is_json = content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return _SURROGATES.sub(join, content) if is_json else content
