"""The peers of the library's general kernels, and of the Rust forms of nvcc's."""

import struct
from collections.abc import Callable

import cupy
import numpy as np
import torch
import torch.nn.functional as F
from cupy_backends.cuda.libs import cublas
from torch import Tensor

from contest import Contest, Peers, Run, both, compiled, contest
from launch import Case

# The arguments of each kernel of testdata/ground-truth/kernels.cu by our names for them, and its output.
GROUND_TRUTH = {
    "vec_add": ("a b c n", "c"),
    "chunk_add": ("a b c per", "c"),
    "row_copy": ("src dst width height", "dst"),
    "fill": ("dst n", "dst"),
    "strided_read": ("src dst stride", "dst"),
    "strided_write": ("src dst stride", "dst"),
    "transpose_naive": ("src dst width", "dst"),
    "transpose_tiled": ("src dst width", "dst"),
    "transpose_padded": ("src dst width", "dst"),
    "reduce_sum": ("src total n", "total"),
    "histogram_global": ("keys bins", "bins"),
    "histogram_shared": ("keys bins n", "bins"),
    "gather": ("index table dst", "dst"),
    "sgemm_tiled": ("a b c n", "c"),
}


def ground_truth(case: Case, peers: Peers, kernel: str) -> Contest:
    names, output = GROUND_TRUTH[kernel]
    if "keys" in case.args:
        case["keys"].random_(len(case["bins"]))
        case["bins"].zero_()
    if "index" in case.args:
        case["index"].random_(len(case["table"]))
    if "total" in case.args:
        case["src"].abs_()

    def nvcc() -> Tensor:
        peers.nvcc.launch(kernel, case.grid, case.block, [case.args[name] for name in names.split()])
        return case[output]

    return contest(case, output, {"nvcc": nvcc}, None)


def copy(case: Case, _: Peers) -> Contest:
    src, dst = case["src"], case["dst"]
    others = {"PyTorch copy_": lambda: dst.copy_(src)} | compiled(lambda: src.clone())
    return contest(case, "dst", others, case.bytes("src", "dst"))


def axpy(case: Case, _: Peers) -> Contest:
    x, y, alpha = case["x"], case["y"], case.real("alpha")
    return contest(case, "y", both("add_", lambda: y.add_(x, alpha=alpha)), case.bytes("x", "y", "y"))


def triad(case: Case, _: Peers) -> Contest:
    b, c, alpha = case["b"], case["c"], case.real("alpha")
    return contest(case, "a", both("add", lambda: torch.add(b, c, alpha=alpha)), case.bytes("a", "b", "c"))


def elementwise(case: Case, _: Peers) -> Contest:
    src, dst = case["src"], case["dst"]
    others = both("silu", lambda: F.silu(src)) if dst.dtype == src.dtype else both("to", lambda: src.to(dst.dtype))
    return contest(case, "dst", others, case.bytes("src", "dst"))


def reduction(case: Case, finish: str, result: Tensor, peers: dict[str, Run], *inputs: str) -> Contest:
    """Ours is two launches: the second reduces the first one's partial results."""
    partials = case["partials"]
    for name in inputs:
        # A sum near zero could not be checked by its relative error.
        case[name].abs_()

    def ours() -> Tensor:
        case.run()
        n = len(partials)
        args = [struct.pack("I", n), partials, struct.pack("Q", n), result, struct.pack("Q", 1)]
        case.module.launch(finish, [1, 1, 1], [256, 1, 1], args)
        return result

    return Contest(result, ours, peers, case.bytes(*inputs))


def total(case: Case, peers: Peers) -> Contest:
    src, result = case["src"], torch.zeros(1, device="cuda")
    others = {"CUB Sum": peers.cub("sum", src, result)} | both("sum", lambda: src.sum())
    return reduction(case, "sum", result, others, "src")


def largest(case: Case, peers: Peers) -> Contest:
    src, result = case["src"], torch.zeros(1, device="cuda")
    others = {"CUB Max": peers.cub("max", src, result)} | both("max", lambda: src.max())
    return reduction(case, "largest", result, others, "src")


def dot(case: Case, _: Peers) -> Contest:
    a, b, result = case["a"], case["b"], torch.zeros(1, device="cuda")
    others = {"PyTorch dot (cuBLAS)": lambda: torch.dot(a, b)} | compiled(lambda: (a * b).sum())
    return reduction(case, "sum", result, others, "a", "b")


def prefix_sum(case: Case, peers: Peers) -> Contest:
    src, dst = case["src"], case["dst"]
    others = {"CUB InclusiveSum": peers.cub("prefix_sum", src, dst)}
    others |= both("cumsum", lambda: torch.cumsum(src, 0, dtype=torch.int32))
    return contest(case, "dst", others, case.bytes("src", "dst"), zero="status")


def histogram(case: Case, peers: Peers) -> Contest:
    src, bins = case["bytes"], case["bins"]
    others = {"CUB HistogramEven": peers.cub("histogram", src, bins)}
    others |= compiled(lambda: torch.zeros_like(bins).index_add(0, src.int(), torch.ones_like(src, dtype=bins.dtype)))
    return contest(case, "bins", others, case.bytes("bytes"), zero="bins")


def transpose(case: Case, _: Peers) -> Contest:
    width, height = case.integer("width"), case.integer("height")
    src, dst = case["src"].view(height, width), case["dst"].view(width, height)
    handle, one, zero = cupy.cuda.device.get_cublas_handle(), np.ones(1, np.float32), np.zeros(1, np.float32)

    def geam() -> Tensor:
        a, c, turn, keep = src.data_ptr(), dst.data_ptr(), cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N
        cublas.sgeam(
            handle, turn, keep, height, width, one.ctypes.data, a, width, zero.ctypes.data, c, height, c, height
        )
        return dst

    others = {
        "cuBLAS geam": geam,
    } | both("contiguous", lambda: src.T.contiguous())
    return contest(case, "dst", others, case.bytes("src", "dst"))


def gather(case: Case, _: Peers) -> Contest:
    table = case["table"]
    index = case["index"].random_(len(table))
    others = both("index_select", lambda: torch.index_select(table, 0, index))
    return contest(case, "dst", others, case.bytes("index", "dst", "dst"))


def scatter(case: Case, _: Peers) -> Contest:
    src, table = case["src"], case["table"]
    wide_index = torch.randperm(len(table), device="cuda")[: len(src)]
    case["index"].copy_(wide_index)
    others = both("scatter_", lambda: table.scatter_(0, wide_index, src))
    return contest(case, "table", others, case.bytes("index", "src", "src"))


def embedding(case: Case, _: Peers) -> Contest:
    table = case["table"].view(case.integer("rows"), -1)
    index = case["index"].copy_(torch.randperm(len(table), device="cuda")[: len(case["index"])])
    return contest(case, "dst", both("embedding", lambda: F.embedding(index, table)), case.bytes("dst", "dst"))


def stencil(case: Case, _: Peers) -> Contest:
    shape = [case.integer(axis) for axis in ("depth", "height", "width") if axis in case.args]
    src, convolve = case["src"].view(1, 1, *shape), F.conv3d if len(shape) == 3 else F.conv2d
    distance = np.abs(np.indices([3] * len(shape)) - 1).sum(axis=0)
    centre, side = case.real("centre"), case.real("side")
    weights = np.select([distance == 0, distance == 1], [centre, side])
    weight = torch.tensor(weights, dtype=torch.float32, device="cuda")[None, None]
    # Padding one end by 1 and the other by -1 shifts an axis.
    shifts = [[0, 0] * axis + [step, -step] for axis in range(len(shape)) for step in (1, -1)]
    others = {f"PyTorch conv{len(shape)}d": lambda: convolve(src, weight, padding=1)}
    others |= compiled(lambda: centre * src + side * sum(F.pad(src, shift) for shift in shifts))
    return contest(case, "dst", others, case.bytes("src", "dst"))


def softmax(case: Case, _: Peers) -> Contest:
    src = case["src"].view(case.integer("rows"), -1)
    return contest(case, "dst", both("softmax", lambda: torch.softmax(src, 1)), case.bytes("src", "dst"))


def rms_norm(case: Case, _: Peers) -> Contest:
    src, weight, epsilon = case["src"].view(case.integer("rows"), -1), case["weight"], case.real("epsilon")
    others = both("rms_norm", lambda: F.rms_norm(src, weight.shape, weight, epsilon))
    return contest(case, "dst", others, case.bytes("src", "dst"))


def layer_norm(case: Case, _: Peers) -> Contest:
    src, weight, epsilon = case["src"].view(case.integer("rows"), -1), case["weight"], case.real("epsilon")
    bias = case["bias"]
    others = both("layer_norm", lambda: F.layer_norm(src, weight.shape, weight, bias, epsilon))
    return contest(case, "dst", others, case.bytes("src", "dst"))


def gemv(case: Case, _: Peers) -> Contest:
    a, x, y = case["a"].view(case.integer("rows"), -1), case["x"], case["y"]
    others = {"PyTorch mv (cuBLAS)": lambda: torch.mv(a, x, out=y)} | compiled(lambda: (a * x).sum(1))
    return contest(case, "y", others, case.bytes("a", "x", "y"))


def spmv(case: Case, _: Peers) -> Contest:
    starts, columns, values, x, y = (case[name] for name in ("starts", "columns", "values", "x", "y"))
    mean = len(values) // len(y)
    starts.random_(mean + 1).add_(torch.arange(len(starts), device="cuda", dtype=torch.int32), alpha=mean)
    starts[0], starts[-1] = 0, len(values)
    # cuSPARSE takes a row's columns in any order, though PyTorch's own check would not.
    a = torch.sparse_csr_tensor(starts, columns.random_(len(x)), values, (len(y), len(x)), check_invariants=False)
    # Inductor has no sparse tensors, so it is told each entry's row.
    rows = torch.repeat_interleave(starts.diff())
    others = {"PyTorch mv (cuSPARSE)": lambda: torch.addmv(y, a, x, beta=0, out=y)}
    others |= compiled(lambda: torch.zeros_like(y).index_add(0, rows, values * x[columns]))
    return contest(case, "y", others, case.bytes("starts", "columns", "values", "x", "y"))


def sgemm(case: Case, _: Peers) -> Contest:
    m, n = case.integer("m"), case.integer("n")
    a, b, c = case["a"].view(m, -1), case["b"].view(-1, n), case["c"].view(m, n)
    return contest(case, "c", {"PyTorch mm (cuBLAS)": lambda: torch.mm(a, b, out=c)}, None, flops=2 * a.numel() * n)


GENERAL: dict[str, Callable[[Case, Peers], Contest]] = {
    "copy": copy,
    "axpy": axpy,
    "triad": triad,
    "map": elementwise,
    "sum": total,
    "largest": largest,
    "dot": dot,
    "prefix_sum": prefix_sum,
    "histogram": histogram,
    "transpose": transpose,
    "gather_wide": gather,
    "scatter_wide": scatter,
    "embedding": embedding,
    "stencil_2d": stencil,
    "stencil_3d": stencil,
    "softmax": softmax,
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
    "gemv": gemv,
    "spmv": spmv,
    "sgemm": sgemm,
}
