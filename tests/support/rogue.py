"""An endpoint on loopback that answers as no API server would. Its first path segment says how."""

import gzip
import json
import threading
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, repeat
from urllib.parse import parse_qs, urlsplit

import yaml

MIB = 2**20


@cache
def _zipped():
    """A gigabyte of spaces in a megabyte."""
    return gzip.compress(b" " * 64 * MIB) * 16


def _page(items, token=""):
    metadata = {"resourceVersion": "1", "continue": str(token)}
    return json.dumps({"metadata": metadata, "items": items}).encode()


def _node(name, **metadata):
    return {"metadata": {"name": f"n{name}", "uid": "u", "resourceVersion": "1", **metadata}}


def _labelled(name):
    return _node(name, labels={f"{name}-{number}": f"{number}-{name}" for number in range(5000)})


def _events(nodes):
    return (json.dumps({"type": "ADDED", "object": each}).encode() + b"\n" for each in nodes)


LISTS = {
    "endless-pages": lambda n: _page([_labelled(f"{n}-{each}") for each in range(10)], n + 1),
    "endless-small-nodes": lambda n: _page([_node(f"{n}-{each}") for each in range(500)], n + 1),
    "repeated-page": lambda n: _page([_node("a")], n + 1),
    "empty-pages": lambda n: _page([], n + 1),
    "long-token": lambda n: _page([], "1" * MIB),
    "brackets": lambda n: b"[" * 20_000 + b"]" * 15 * MIB,
    "tiny-values": lambda n: b'{"items":[' + b"[]," * 5 * MIB + b"[]]}",
}
WATCHES = {
    "long-line": lambda: [b"x" * MIB] * 60,
    "blank-lines": lambda: repeat(b"\n" * MIB),
    "bookmarks": lambda: repeat(
        json.dumps({"type": "BOOKMARK", "object": _node("")}).encode() + b"\n"
    ),
    "endless-events": lambda: _events(map(_labelled, count())),
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        how, query = url.path.split("/")[1], parse_qs(url.query)
        version = url.path.endswith("/version")
        zipped = how == ("zipped-version" if version else "zipped-list") or how == "zipped-error"
        if zipped:
            chunks = [_zipped()]
        elif version:
            chunks = [b"{}"]
        elif "watch" in query:
            chunks = WATCHES.get(how, list)()
        else:
            page = int(query.get("continue", ["0"])[0])
            chunks = [LISTS.get(how, lambda _: _page([]))(page)]
        with suppress(ConnectionError):
            self.send_response(500 if how == "zipped-error" else 200)
            if zipped:
                self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


@contextmanager
def rogue_endpoint():
    """Yield a function that gives the kubeconfig for one way of misbehaving."""

    def kubeconfig(how):
        cluster = {"server": f"http://127.0.0.1:{server.server_port}/{how}"}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "c", "user": {}}],
        }
        return yaml.safe_dump(config)

    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield kubeconfig
        server.shutdown()
