"""Values that settings are made of. They stand apart, so that reading settings imports little."""

import re
from dataclasses import dataclass
from typing import NamedTuple


class Address(NamedTuple):
    host: str
    """Empty for every interface."""
    port: int


def parse_address(value: object) -> Address | None:
    if str(value) == "0":
        return None
    host, colon, port = str(value).rpartition(":")
    if not colon or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise ValueError(f"{value!r} is not an address: write HOST:PORT, :PORT, or 0 for off")
    return Address(host.strip("[]"), int(port))


@dataclass(frozen=True)
class LeaderElection:
    """The Lease's name and place, and timings in seconds."""

    namespace: str
    name: str
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0

    def __post_init__(self) -> None:
        if self.lease_duration <= self.renew_deadline:
            raise ValueError(
                f"the lease duration ({self.lease_duration:g}s) must be longer than the renew "
                f"deadline ({self.renew_deadline:g}s), or two leaders could write at once"
            )
        if not self.renew_deadline > 1.2 * self.retry_period > 0:
            raise ValueError(
                f"the renew deadline ({self.renew_deadline:g}s) must be more than 1.2 times the "
                f"retry period ({self.retry_period:g}s), or the leader could not renew in time"
            )
