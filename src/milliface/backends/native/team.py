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
from milliface.codegen.library import Library


class Team:
    def __init__(self, library: Library, threads: int) -> None:
        self.threads, self.process, self._lock = threads, os.getpid(), threading.Lock()
        self._start, self._run, assist = (library.function(name, 3) for name in ("start", "run", "assist"))
        memory = aligned_zeros(TEAM.itemsize + threads * SEAT.itemsize)
        memory[: TEAM.itemsize].view(TEAM)["yield"] = _yield_function()
        self._address = address(memory)
        self._calls: list[SimpleQueue[bool]] = [SimpleQueue() for _ in range(1, threads)]
        helpers = [
            threading.Thread(target=_serve, args=(calls, assist, memory, threads, seat), name="milliface", daemon=True)
            for seat, calls in enumerate(self._calls, 1)
        ]
        weakref.finalize(self, _dismiss, self._calls, helpers)
        for helper in helpers:
            helper.start()

    def run(self, job: int, meanwhile: Callable[[], object]) -> int | None:
        """Set the helpers on a job, call `meanwhile`, then join them. None if another caller has them."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            self._start(job, self._address, self.threads)
            for calls in self._calls:
                if calls.empty():
                    calls.put(True)
            meanwhile()
        finally:  # The job's memory must not be freed under the helpers, even on Ctrl-C.
            try:
                found = self._run(job, self._address, self.threads)
            finally:
                self._lock.release()
        return found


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
