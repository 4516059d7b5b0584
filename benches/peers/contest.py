"""One of our kernels beside its peers. Both sides get the same inputs and, where they can, the same output."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from launch import Case, Module

Run = Callable[[], Tensor]


@dataclass
class Contest:
    # Whatever a contender changes; it is put back before each one's result is checked.
    output: Tensor
    ours: Run
    peers: dict[str, Run]
    # The least that DRAM must carry, or None if the kernel is not bound by it.
    needed_bytes: int | None
    flops: int | None = None


@dataclass
class Peers:
    nvcc: Module
    cub_library: ctypes.CDLL
    cub_scratch: Tensor

    def cub(self, name: str, src: Tensor, dst: Tensor) -> Run:
        function = getattr(self.cub_library, f"cub_{name}")
        function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]

        def run() -> Tensor:
            scratch = self.cub_scratch
            if error := function(scratch.data_ptr(), scratch.nbytes, src.data_ptr(), dst.data_ptr(), len(src)):
                raise RuntimeError(f"cub_{name} gave CUDA error {error}")
            return dst

        return run


def contest(
    case: Case, output: str, peers: dict[str, Run], needed_bytes: int | None, zero: str = "", flops: int | None = None
) -> Contest:
    """Ours is one launch. Clearing the buffer `zero` before it counts towards its time."""

    def ours() -> Tensor:
        if zero:
            case[zero].zero_()
        case.run()
        return case[output]

    return Contest(case[output], ours, peers, needed_bytes, flops)


def compiled(function: Run) -> dict[str, Run]:
    """The peer that Inductor writes for a function of no arguments."""
    return {"torch.compile": torch.compile(function, dynamic=False, fullgraph=True)}


def both(name: str, function: Run) -> dict[str, Run]:
    return {f"PyTorch {name}": function} | compiled(function)
