"""Launches kernels from PTX, as `cargo xtask bench --launches` describes them, on PyTorch's tensors."""

import ctypes
import struct
from collections.abc import Sequence
from ctypes import byref, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

import torch
from torch import Tensor

# PyTorch has few operations on unsigned integers, and the signed ones have the same bits.
DTYPES = {
    "u8": torch.uint8,
    "i8": torch.int8,
    "u32": torch.int32,
    "u64": torch.int64,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
}
# From cuda.h.
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
TENSOR_MAP_TYPES = {torch.bfloat16: 9, torch.float32: 7}
SWIZZLES, PROMOTIONS = [0, 32, 64, 128], [0, 64, 128, 256]


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(name: str, *args: object) -> None:
    if error := getattr(driver(), name)(*args):
        raise RuntimeError(f"{name} gave CUDA error {error}")


class Module:
    """PTX that the driver has compiled, in PyTorch's context."""

    def __init__(self, ptx: str) -> None:
        self.module = c_void_p()
        self.target = ptx.partition("\n.target ")[2].split()[0].rstrip(",")
        call("cuModuleLoadData", byref(self.module), ptx.encode())

    def launch(
        self, kernel: str, grid: Sequence[int], block: Sequence[int], args: Sequence[Tensor | bytes], shared: int = 0
    ) -> None:
        function = c_void_p()
        call("cuModuleGetFunction", byref(function), self.module, kernel.encode())
        if shared:
            call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        values = [arg if isinstance(arg, bytes) else struct.pack("Q", arg.data_ptr()) for arg in args]
        call("cuLaunchKernel", function, *grid, *block, shared, None, (ctypes.c_char_p * len(values))(*values), None)


class Case:
    """One of our launches, whose buffers start out random."""

    def __init__(self, module: Module, description: dict[str, Any]) -> None:
        self.module = module
        self.kernel: str = description["kernel"]
        self.grid: list[int] = description["grid"]
        self.block: list[int] = description["block"]
        self.shared: int = description["shared"]
        self.args: dict[str, Any] = {arg["name"]: argument(arg) for arg in description["args"]}
        self.parameters = [
            tensor_map(self[arg["name"]], arg["tensor_map"]) if "tensor_map" in arg else self[arg["name"]]
            for arg in description["args"]
        ]

    def __getitem__(self, buffer: str) -> Tensor:
        return self.args[buffer]

    def integer(self, name: str) -> int:
        return int.from_bytes(self.args[name], "little")

    def real(self, name: str) -> float:
        return float(struct.unpack("f", self.args[name])[0])

    def bytes(self, *buffers: str) -> int:
        return sum(self[buffer].nbytes for buffer in buffers)

    def run(self) -> None:
        self.module.launch(self.kernel, self.grid, self.block, self.parameters, self.shared)


def argument(arg: dict[str, Any]) -> Tensor | bytes:
    if "len" not in arg:
        return bytes(arg["bytes"])
    buffer = torch.empty(arg["len"], dtype=DTYPES[arg["type"]], device="cuda")
    return buffer.uniform_(-1, 1) if buffer.is_floating_point() else buffer.random_()


def tensor_map(tensor: Tensor, shape: dict[str, Any]) -> bytes:
    room, rank = ctypes.create_string_buffer(256), len(shape["dims"])
    aligned = -ctypes.addressof(room) % 128
    wide = [(c_uint64 * rank)(*shape[key]) for key in ("dims", "strides")]
    narrow = [(c_uint32 * rank)(*shape[key]) for key in ("box", "element_strides")]
    modes = [0, SWIZZLES.index(shape["swizzle"]), PROMOTIONS.index(shape["l2_promotion"]), 0]
    element, address = TENSOR_MAP_TYPES[tensor.dtype], c_void_p(tensor.data_ptr())
    call("cuTensorMapEncodeTiled", byref(room, aligned), element, rank, address, *wide, *narrow, *modes)
    return room.raw[aligned : aligned + 128]
