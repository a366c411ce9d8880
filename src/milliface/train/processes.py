"""The device to train on, and the other processes that `torchrun` may have started."""

import ctypes
import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from milliface.errors import UsageError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """The first process validates, reports and writes."""
        return self.rank == 0

    def average(self, values: Tensor) -> None:
        if self.count > 1:
            distributed.all_reduce(values.div_(self.count))

    def follow(self, tensors: Iterable[Tensor]) -> None:
        """Take the leader's values."""
        for tensor in tensors if self.count > 1 else ():
            distributed.broadcast(tensor, 0)

    def agreed(self, value: float) -> float:
        shared = torch.tensor(value, dtype=torch.float64)
        self.follow([shared])
        return shared.item()


@contextmanager
def dedicated(threads: int) -> Iterator[None]:
    """The settings that suit a process that is doing nothing but train."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Gradients fade into denormals, on which a CPU is many times slower.
    if platform.libc_ver()[0] == "glibc":  # It would hand each step's tensors back, to be faulted in again by the next.
        for option, value in ((M_TRIM_THRESHOLD, 2**31 - 1), (M_MMAP_MAX, 0)):
            ctypes.CDLL(None).mallopt(option, value)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


@contextmanager
def joined(device: str | None) -> Iterator[Processes]:
    """With no device named, a CUDA GPU if there is one."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cpu", *gpus, *["mps"] * torch.backends.mps.is_available()]
    name = device or ("cuda" if gpus else "cpu")
    chosen = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
    if chosen not in known:
        raise UsageError(f"there is no device {chosen if gpus else name!r} to train on; choose from {', '.join(known)}")
    if chosen in gpus:
        torch.cuda.set_device(chosen)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes(torch.device(chosen))
        return
    distributed.init_process_group("cpu:gloo,cuda:nccl" if chosen in gpus else "gloo")
    try:
        yield Processes(torch.device(chosen), distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
