"""Text from elsewhere stays text, at each place where it leaves the process."""

import io
import json
import logging

import pytest
import structlog

from capi_sync.api.core import Node
from capi_sync.api.findings import Finding, Reason
from capi_sync.api.objects import condition
from capi_sync.api.policy_status import ShardStatus
from capi_sync.kube.config.kubeconfig import Kubeconfig, Server, User
from capi_sync.kube.errors import KubeError
from capi_sync.runtime.admission.review import answer, refusal
from capi_sync.runtime.logs import configure_logs
from capi_sync.runtime.manager import Manager

RAW = "é\x1b[2J\r\0\x7f\x9b\u202e\u2066\u2028\ud800"
SHOWN = r"é\x1b[2J\r\x00\x7f\x9b\u202e\u2066\u2028\ud800"


def test_a_condition():
    node = Node.model_validate({"metadata": {"name": "a"}})
    assert condition(node, "Ready", False, "Failed", RAW).message == SHOWN
    with pytest.raises(ValueError, match="reason is a word") as refusal:
        condition(node, "Ready", False, RAW)
    assert str(refusal.value).isprintable()


def test_a_shards_message_reads_back_the_same_so_it_is_written_once():
    status = ShardStatus(name="a", message="\x1b\r\u202e")
    assert status.message == r"\x1b\r\u202e"
    assert ShardStatus.model_validate_json(status.model_dump_json()) == status


def test_an_admission_answer():
    findings = [
        Finding((RAW,), Reason.INVALID, RAW, severity=each) for each in ("error", "warning")
    ]
    response = answer("uid", Node.resource, RAW, findings)
    assert response["warnings"] == [response["status"]["message"]] == [f"{SHOWN}: {SHOWN}"]
    details = response["status"]["details"]
    [cause] = details["causes"]
    assert details["name"] == cause["message"] == cause["field"] == SHOWN
    assert refusal("uid", 400, RAW)["status"]["message"] == SHOWN


@pytest.fixture
def logged(monkeypatch):
    before, stream = dict(structlog.get_config()), io.StringIO()
    monkeypatch.setattr(logging, "lastResort", logging.StreamHandler(stream))

    def logged(log_format):
        configure_logs(log_format, "info", stream)
        error = ValueError(RAW)
        structlog.get_logger().error(RAW, error=f"{RAW}\n", more=[{RAW: RAW}], exc_info=error)
        return stream

    yield logged
    structlog.configure(**before)


def test_a_json_log_line(logged):
    line = json.loads(logged("json").getvalue())
    assert (line["event"], line["error"], line["more"]) == (SHOWN, SHOWN + r"\n", [{SHOWN: SHOWN}])
    assert line["exception"] == f"ValueError: {SHOWN}"


def test_a_text_log_line_and_a_librarys(logged):
    stream = logged("text")
    logging.lastResort.handle(logging.makeLogRecord({"msg": RAW}))
    lines = stream.getvalue().split("\n")
    assert all(line.isprintable() for line in lines)
    assert lines[1:] == [f"ValueError: {SHOWN}", SHOWN, ""]


def test_a_programs_last_words(monkeypatch):
    async def run(_):
        raise KubeError(RAW)

    monkeypatch.setattr(Manager, "run", run)
    nowhere = Kubeconfig("test", Server(server="https://127.0.0.1:1"), User())
    with pytest.raises(SystemExit) as raised:
        Manager("test", nowhere).main()
    assert raised.value.code == f"error: {SHOWN}"
