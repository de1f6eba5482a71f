import re
import signal
import subprocess
from pathlib import Path

from capi_sync.cli.demo.story import STEPS
from tests.support.process import COMMAND, environment


def test_the_demo_passes_stays_up_and_cleans_up():
    command = [*COMMAND, "demo", "--keep"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as demo:
        try:
            output = ""
            for line in demo.stdout:
                output += line
                if "tail -f" in line:
                    break
            kubeconfigs = [Path(path) for path in re.findall(r"[A-Z]=(/\S+)", output)]
            assert [path.exists() for path in kubeconfigs] == [True] * 3
        finally:
            demo.send_signal(signal.SIGTERM)
    assert demo.returncode == 0
    assert all(step.title in output for step in STEPS)
    assert f"All {len(STEPS)} steps passed" in output
    assert not any(path.exists() for path in kubeconfigs)
