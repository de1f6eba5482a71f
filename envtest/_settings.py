"""controller-runtime's variables for starting and stopping a control plane."""

import os
from dataclasses import dataclass
from typing import Self

import durationpy

from envtest._errors import EnvtestError

_DEFAULT_TIMEOUT = "20s"


@dataclass(frozen=True)
class Settings:
    start_timeout: float
    stop_timeout: float
    attach_output: bool

    @classmethod
    def from_environ(cls) -> Self:
        attach = os.environ.get("KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT", "")
        return cls(
            start_timeout=_seconds("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT"),
            stop_timeout=_seconds("KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT"),
            attach_output=attach.lower() == "true",
        )


def _seconds(variable: str) -> float:
    text = os.environ.get(variable) or _DEFAULT_TIMEOUT
    try:
        seconds: float = durationpy.from_str(text).total_seconds()
    except ValueError:
        seconds = 0
    if seconds <= 0:
        raise EnvtestError(
            f"{variable} is {text!r}. Set it to a positive Go duration, such as 45s or 1m30s."
        )
    return seconds
