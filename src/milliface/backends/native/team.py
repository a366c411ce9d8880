"""The helper threads that share a frame with the caller. They sleep between frames."""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

from milliface.arrays import Array, address, aligned_zeros
from milliface.backends.native.records import SEAT, TEAM


class Team:
    """Serves one job at a time: hold `lock` while using it."""

    def __init__(self, assist: Callable[..., int], threads: int) -> None:
        self.threads, self.process, self.lock = threads, os.getpid(), threading.Lock()
        memory = aligned_zeros(TEAM.itemsize + threads * SEAT.itemsize)
        record = memory[: TEAM.itemsize].view(TEAM)
        record["yield"] = _yield_function()
        self._address = address(memory)
        self._calls: list[SimpleQueue[bool]] = [SimpleQueue() for _ in range(1, threads)]
        helpers = [
            threading.Thread(target=_serve, args=(calls, assist, memory, threads, seat), name="milliface", daemon=True)
            for seat, calls in enumerate(self._calls, 1)
        ]
        weakref.finalize(self, _dismiss, self._calls, helpers)
        for helper in helpers:
            helper.start()

    def run(self, function: Callable[..., int], job: int) -> int:
        for calls in self._calls:
            if calls.empty():
                calls.put(True)
        return function(job, self._address, self.threads)


def _serve(calls: SimpleQueue[bool], assist: Callable[..., int], memory: Array, threads: int, seat: int) -> None:
    team = address(memory)
    while calls.get():
        assist(team, threads, seat)


def _dismiss(queues: list[SimpleQueue[bool]], helpers: list[threading.Thread]) -> None:
    """Also runs at exit, so that no helper is still in the generated code when that is unloaded."""
    for calls in queues:
        calls.put(False)
    for helper in helpers:
        if helper.is_alive() and helper is not threading.current_thread():
            helper.join()


def _yield_function() -> int | None:
    """The system call that lets another thread have this core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value
