"""What a provider's author writes: three methods on one machine's instance, and what one finds."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Protocol

from capi_sync.cluster_api.parts import MachineAddress

# The limits of a Machine's own fields, to which Cluster API copies these.
_LONGEST_ID, _LONGEST_TEXT, _MOST_ADDRESSES = 512, 256, 256


@dataclass(frozen=True)
class Instance:
    """What `find` saw."""

    provider_id: str
    """As its Node will have it. It may be empty until the instance is ready."""
    addresses: Sequence[MachineAddress] = ()
    failure_domain: str | None = None
    ready: bool = True

    def __post_init__(self) -> None:
        own_id, addresses = self.provider_id, self.addresses
        if not isinstance(own_id, str) or not self.ready <= len(own_id) <= _LONGEST_ID:
            raise ValueError(
                f"the provider_id of a ready Instance is 1 to {_LONGEST_ID} characters"
            )
        if not isinstance(addresses, list | tuple) or not all(
            isinstance(each, MachineAddress) for each in addresses
        ):
            raise TypeError("addresses is a list of MachineAddress(type='InternalIP', address=ip)")
        # A stopped machine may have none, and must still be found so that it can be deleted.
        object.__setattr__(self, "addresses", addresses := [e for e in addresses if e.address])
        texts = [*(each.address for each in addresses), self.failure_domain or "-"]
        if len(addresses) > _MOST_ADDRESSES or not all(len(e) <= _LONGEST_TEXT for e in texts):
            raise ValueError(
                f"an Instance has at most {_MOST_ADDRESSES} addresses. Each of them, and its "
                f"failure_domain, has at most {_LONGEST_TEXT} characters"
            )


class Cloud(Protocol):
    """Each method may block, or be `async`."""

    def find(self) -> Instance | Awaitable[Instance | None] | None: ...

    def create(self, bootstrap_data: bytes, failure_domain: str | None, /) -> object: ...

    def delete(self) -> object: ...
