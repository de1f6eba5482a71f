"""The Go programs that capi-sync is measured beside. The user builds them and gives the paths."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.network import require_isolation
from benchmarks.objects import Json
from benchmarks.process import Process
from envtest import EnvtestError
from envtest._manifests import read_objects


class Skipped(Exception):
    """A scenario lacks its peer. That is not a miss."""


class PeerOptions(NamedTuple):
    """How one peer is given on the command line."""

    title: str
    program_flag: str
    crds_flag: str
    crds_in_source: str
    kinds: tuple[str, ...]
    """Without a CRD for each, the program would not fail, but wait."""


CLUSTER_API = PeerOptions(
    "Cluster API's manager",
    "--cluster-api-manager",
    "--cluster-api-crds",
    "core/config/crd/bases",
    (
        "Cluster",
        "ClusterClass",
        "ClusterResourceSet",
        "ClusterResourceSetBinding",
        "ExtensionConfig",
        "IPAddress",
        "IPAddressClaim",
        "Machine",
        "MachineDeployment",
        "MachineDrainRule",
        "MachineHealthCheck",
        "MachinePool",
        "MachineSet",
    ),
)
NFD = PeerOptions(
    "nfd-master",
    "--nfd-master",
    "--nfd-crds",
    "deployment/base/nfd-crds",
    ("NodeFeature", "NodeFeatureRule"),
)


class Peer(NamedTuple):
    program: Path
    crds: list[Json]

    def start(self, *flags: str, environ: Mapping[str, str] | None = None) -> Process:
        require_isolation()
        return Process(self.program, *flags, environ=environ)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "Go peers",
        "A scenario is skipped if its peer is not given. With a peer, everything runs in a new "
        "network namespace that has only loopback.",
    ).add_argument
    for peer in (CLUSTER_API, NFD):
        program, crds = peer.program_flag, peer.crds_flag
        add(program, dest=program, type=Path, metavar="PATH", help=f"the program {peer.title}")
        add(crds, dest=crds, type=Path, metavar="DIR", help=f"{peer.crds_in_source} in its source")


def given_peers(arguments: argparse.Namespace) -> dict[PeerOptions, Peer]:
    """Raise ValueError if a path is wrong."""
    peers = {}
    for peer in (CLUSTER_API, NFD):
        program, crds = vars(arguments)[peer.program_flag], vars(arguments)[peer.crds_flag]
        if program:
            peers[peer] = Peer(_program(peer, program), _crds(peer, crds))
        elif crds:
            raise ValueError(f"{peer.crds_flag} needs {peer.program_flag}")
    return peers


def _program(peer: PeerOptions, path: Path) -> Path:
    if not path.is_file() or not os.access(path, os.X_OK):
        raise ValueError(f"{peer.program_flag}: {path} is not an executable file")
    return path.absolute()


def _crds(peer: PeerOptions, directory: Path | None) -> list[Json]:
    remedy = f"Give the directory {peer.crds_in_source} of the program's source"
    if directory is None:
        raise ValueError(f"{peer.program_flag} needs {peer.crds_flag}. {remedy}")
    if not directory.is_dir():
        raise ValueError(f"{peer.crds_flag}: {directory} is not a directory. {remedy}")
    try:
        crds = read_objects([directory], ["CustomResourceDefinition"])
    except EnvtestError as error:
        raise ValueError(f"{peer.crds_flag}: {error}") from None
    kinds = {crd.get("spec", {}).get("names", {}).get("kind") for crd in crds}
    if missing := [kind for kind in peer.kinds if kind not in kinds]:
        raise ValueError(f"{peer.crds_flag}: {directory} has no CRD for {missing[0]}. {remedy}")
    return crds
