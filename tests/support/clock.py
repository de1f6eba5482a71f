"""Virtual time: an event loop whose clock jumps to the next timer instead of waiting for it."""

import asyncio
import functools
import selectors


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise RuntimeError("every task is waiting, and no timer is left to wake one")
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """It never reads a socket, so it suits only code that does no I/O."""

    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def block(self, seconds):
        """Let time pass as it does in a long computation."""
        self._clock.now += seconds


def virtual_time(test):
    """Run an async test on a VirtualLoop."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def now():
    return asyncio.get_running_loop().time()
