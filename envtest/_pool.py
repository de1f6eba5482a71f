"""Control planes that a session's tests share, each reset before it is lent again."""

import contextlib
from collections.abc import Hashable

from envtest._environment import Environment


class Pool:
    def __init__(self) -> None:
        self.lent: dict[Hashable, Environment] = {}
        self._running: dict[Hashable, Environment] = {}
        self._stack = contextlib.ExitStack()

    def lend(self, role: str, version: str | None, *, may_exist: bool = False) -> Environment:
        """With `may_exist`, USE_EXISTING_CLUSTER can put a real cluster in its place."""
        key = role, version
        if key not in self._running:
            environment = Environment(version, use_existing_cluster=None if may_exist else False)
            self._running[key] = self._stack.enter_context(environment)
        self.lent[key] = self._running[key]
        return self.lent[key]

    def take_back(self) -> None:
        with contextlib.ExitStack() as resets:
            while self.lent:
                resets.callback(self._reset, *self.lent.popitem())

    def close(self) -> None:
        self._stack.close()

    def _reset(self, key: Hashable, environment: Environment) -> None:
        # One that a test has stopped or broken is replaced, so that it fails no other test.
        del self._running[key]
        try:
            environment.start().reset()
        except BaseException:
            environment.stop()
            raise
        self._running[key] = environment
