"""A GPU finishes each small operator sooner than Python can launch the next, so there they are fused."""

from collections.abc import Callable
from functools import cache, wraps
from importlib.util import find_spec
from typing import ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def compiled_on_gpu(function: Callable[Arguments, Result], mode: str = "default") -> Callable[Arguments, Result]:
    """Compiled when it is given CUDA tensors and Triton is there to do it. TORCHDYNAMO_DISABLE=1 turns that off."""

    @cache
    def compiled() -> Callable[Arguments, Result]:
        return torch.compile(function, dynamic=False, mode=mode) if find_spec("triton") else function

    @wraps(function)
    def chosen(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        on_gpu = any(isinstance(argument, torch.Tensor) and argument.is_cuda for argument in arguments)
        return (compiled() if on_gpu else function)(*arguments, **options)

    return chosen
