"""All that `plan` takes from its files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

from capi_sync.api.field_path import value_at
from capi_sync.api.meta import ObjectKey
from capi_sync.api.selector import LabelSelector
from capi_sync.api.text import some
from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.cluster_api import misspelt, read_edits
from capi_sync.cli.files.documents import Document, label_of
from capi_sync.cli.files.manifests import describe, read_manifests
from capi_sync.cli.files.own_kinds import read_budgets, read_policies
from capi_sync.cli.files.paths import find_files
from capi_sync.cli.files.rules import read_rules
from capi_sync.cli.files.tables import read_tables
from capi_sync.operations.edits.other_kinds import Other
from capi_sync.operations.proposal import Proposal


@dataclass(frozen=True)
class GivenFiles:
    documents: Sequence[Document]
    prune: LabelSelector | None
    warnings: Sequence[str]
    alarm: str
    """Is to be said before anything else."""

    @classmethod
    def read(cls, names: Sequence[str], *, recursive: bool, prune: LabelSelector | None) -> Self:
        """A mistake in a file is reported even where there is no cluster to ask."""
        found = find_files(names, recursive=recursive, may_be_empty=prune is not None)
        documents, where = read_manifests(found.files), ", ".join(map(label_of, names))
        given, alarm = cls(documents, prune, (), "").proposal("default"), ""
        if prune is not None and not given.policies:
            alarm = (
                f"there is no NodeLabelPolicy in {where}, so --prune plans to delete every live "
                f"policy{' that -l selects' if prune.requirements else ''}. Check the path"
            )
        elif not (given.policies or given.budgets or given.rules or given.edits or given.tables):
            raise CommandError(
                f"there is no NodeLabelPolicy in {where}, and no NodeChangeBudget, "
                "NodeFeatureRule, inventory or Cluster API object. "
                + ". ".join(["Check the path", *found.warnings, *read_rules(documents)[1]])
            )
        return cls(documents, prune, found.warnings, alarm)

    def proposal(self, default_namespace: str, field_manager: str = "") -> Proposal:
        edits, others = read_edits(self.documents, default_namespace)
        tables, others = read_tables(others, default_namespace)
        rules, doubts, others = read_rules(others)
        policies, others = read_policies(others, default_namespace)
        budgets, others = read_budgets(others, default_namespace)
        warnings = [*self.warnings, *_unlisted(self.documents), *doubts, *_mistakes(others)]
        return Proposal(
            [each for _, each in policies],
            budgets,
            rules,
            edits,
            self.prune,
            tables,
            warnings,
            field_manager,
            [_other(each, default_namespace) for each in others],
        )


def _unlisted(documents: Sequence[Document]) -> list[str]:
    """To drop a file from `resources` deletes its objects, although the file stays."""
    warnings, files = [], {PurePath(each.file) for each in documents}
    for each in documents:
        own = PurePath(each.file)
        if each.data["kind"] != "Kustomization" or "kustomization" not in own.name.lower():
            continue
        listed = str(each.data)
        beside = sorted(file.name for file in files - {own} if file.parent == own.parent)
        if missing := [
            name for name in beside if not re.search(rf"['/=]{re.escape(name)}'", listed)
        ]:
            warnings.append(
                f"{each.file} does not list {some(missing)}, so kustomize leaves that out and the "
                "plan does not. Pipe the output of `kustomize build` into `-f -`"
            )
    return warnings


def _other(document: Document, default_namespace: str) -> Other:
    data = document.data
    name, namespace = (value_at(data, ("metadata", each)) for each in ("name", "namespace"))
    key = ObjectKey(str(namespace or default_namespace), str(name or ""))
    return Other(data["apiVersion"].rpartition("/")[0], data["kind"], key, data)


def _mistakes(skipped: Sequence[Document]) -> list[str]:
    """Most objects cannot change keys, and a warning of each would fail `--fail-on warnings`."""
    warnings, kustomizations = [], []
    for each in skipped:
        kind, group = each.data["kind"], each.data["apiVersion"].partition("/")[0]
        if meant := misspelt(each):
            warnings.append(f"{each.where()}: skipped {describe(each)}. Did you mean {meant}?")
        elif (kind, group) == ("Kustomization", "kustomize.config.k8s.io"):
            kustomizations.append(each.file)
    if kustomizations:
        warnings.append(
            f"skipped {some(kustomizations)}. If kustomize changes the objects, pipe the output "
            "of `kustomize build` into `-f -`"
        )
    return warnings
