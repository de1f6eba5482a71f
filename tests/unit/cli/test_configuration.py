import inspect
import os

import pytest

from capi_sync.cli.commands.run import run
from capi_sync.cli.configuration import load_settings
from capi_sync.cli.errors import CommandError
from capi_sync.settings import Settings


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("CAPI_SYNC_")]:
        monkeypatch.delenv(name)


def from_file(tmp_path, content, **flags):
    (tmp_path / "config.yaml").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return load_settings(flags | {"config": tmp_path / "config.yaml"})


def test_every_setting_is_a_flag_of_run():
    flags = set(inspect.signature(run).parameters) - {
        "invocation",
        "kubeconfig",
        "context",
        "config",
    }
    assert flags == set(Settings.model_fields)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPI_SYNC_WORKERS", "2")
    monkeypatch.setenv("CAPI_SYNC_NAMESPACE", "variable")
    content = "workers: 1\nnamespace: file\nsyncPeriod: 1h30m\nallow-kubeconfig-exec: true"
    settings = from_file(tmp_path, content, workers="3", allow_kubeconfig_exec=False)
    assert (settings.workers, settings.namespace, settings.sync_period) == (3, ("variable",), 5400)
    assert settings.allow_kubeconfig_exec is False


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    assert from_file(tmp_path, "---\r\n# é\r\nworkers: 4\r\n---\r\n".encode(encoding)).workers == 4


@pytest.mark.parametrize(
    ("given", "patterns"),
    [
        (["a,b", "c"], ("a", "b", "c")),
        (["^a{1,3}$,[x,y]", r"a\,b"], ("^a{1,3}$", "[x,y]", r"a\,b")),
        (["a,", "", " , "], ("a",)),
    ],
)
def test_commas_separate_patterns_and_never_make_an_empty_one(given, patterns):
    settings = load_settings({"additional_sync_machine_labels": given}, None)
    assert settings.additional_sync_machine_labels == patterns


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("workers: 1\nworker: 2", r"config.yaml:2: there is no setting 'worker'. Did you mean"),
        ("workers: 1\nworkers: 2", r"config.yaml:2: the key 'workers' appears twice"),
        ("workers: yes", r"config.yaml:1: workers: must be a number"),
        ("sync-period: 10", r"'10' is not a duration: write it like 90s"),
        ("sync-period: 1d", r"'1d' is not a duration"),
        ("sync-period: 0s", r"longer than zero"),
        ("metrics-bind-address: localhost", r"write HOST:PORT"),
        ("namespace: Fleet", r"not a namespace's name"),
        ("watch-filter: 1.30", r"watch-filter: should be a valid string"),
        ("log-level: loud", r"'debug', 'info'"),
        ("- workers", r"expected settings"),
    ],
)
def test_a_mistake_in_the_file_names_its_place(tmp_path, content, message):
    with pytest.raises(CommandError, match=message):
        from_file(tmp_path, content)


def test_a_mistake_in_a_variable_names_it(monkeypatch):
    monkeypatch.setenv("CAPI_SYNC_ADDITIONAL_SYNC_MACHINE_LABELS", "ok,[")
    with pytest.raises(CommandError, match=r"CAPI_SYNC_ADDITIONAL_SYNC_MACHINE_LABELS: '\['"):
        load_settings({}, None)
