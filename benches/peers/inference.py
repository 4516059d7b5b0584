"""The peers of the library's kernels for transformers."""

import struct
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from contest import Contest, Peers, Run, both, compiled, contest
from launch import Case

HEAD = 128
PAGE = 16


def linear(case: Case, _: Peers) -> Contest:
    m, n = case.integer("m"), case.integer("n")
    a, b, c = case["a"].view(m, -1), case["b"].view(n, -1), case["c"].view(m, n)
    return contest(case, "c", {"PyTorch mm (cuBLAS)": lambda: torch.mm(a, b.T, out=c)}, None, flops=2 * a.numel() * n)


def attention(attend: Run) -> dict[str, Run]:
    def on(back_end: SDPBackend) -> Run:
        def run() -> Tensor:
            with sdpa_kernel(back_end):
                return attend()

        return run

    return {
        "PyTorch FlashAttention": on(SDPBackend.FLASH_ATTENTION),
        "PyTorch cuDNN attention": on(SDPBackend.CUDNN_ATTENTION),
    }


def causal_attention(case: Case, _: Peers) -> Contest:
    tokens = case.integer("tokens")
    q, k, v = (case[name].view(1, tokens, -1, HEAD).transpose(1, 2) for name in ("queries", "keys", "values"))
    others = attention(lambda: F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2))
    return contest(case, "dst", others, None, flops=2 * tokens * q.numel())


def paged_decode(case: Case, _: Peers) -> Contest:
    sequences, (heads, pages, pages_per_sequence) = case.integer("sequences"), struct.unpack("3I", case["pool"])
    table = case["table"].copy_(torch.randperm(pages, device="cuda")[: len(case["table"])]).view(sequences, -1)
    case["lengths"].fill_(pages_per_sequence * PAGE)
    q, keys, values = case["queries"].view(sequences, heads, -1, HEAD), case["keys"], case["values"]

    def unpaged(cache: Tensor) -> Tensor:
        return cache.view(pages, heads, PAGE, HEAD)[table].transpose(1, 2).reshape(sequences, heads, -1, HEAD)

    # PyTorch's own attention has no pages, so it gets a cache that is in order already.
    k, v = unpaged(keys), unpaged(values)
    others = attention(lambda: F.scaled_dot_product_attention(q, k, v))
    others |= compiled(lambda: F.scaled_dot_product_attention(q, unpaged(keys), unpaged(values)))
    return contest(case, "dst", others, k.nbytes + v.nbytes + case.bytes("queries", "dst"))


def quantised_gemv(case: Case, _: Peers) -> Contest:
    rows, columns = case.integer("rows"), case.integer("columns")
    blocks = case["weights"].view(rows, columns // 32, -1)
    scales, data = blocks.view(torch.float16)[..., 0].uniform_(-1, 1), blocks[..., 2:]
    # Undoes the order in which `quantise` writes.
    whole = case["bytes"].view(8, 2, -1, 16).permute(2, 0, 1, 3).reshape(-1, 32)
    x = whole * case["scales"].view(8, -1).T.reshape(-1, 1)

    def product() -> Tensor:
        if data.shape[-1] == 32:
            terms = data.to(torch.int8) * x
        else:
            terms = ((data & 15) - 8.0) * x[:, :16] + ((data >> 4) - 8.0) * x[:, 16:]
        return (terms * scales[..., None]).sum((1, 2))

    return contest(case, "dst", compiled(product), case.bytes("weights", "dst"))


def rope(case: Case, _: Peers) -> Contest:
    x = case["x"].view(case.integer("tokens"), case.integer("heads"), 2, -1)
    positions = case["positions"].copy_(torch.arange(len(x), device="cuda"))
    rotations = case["rotations"].view(case.integer("context"), 1, 2, -1)
    signs = torch.tensor([[-1.0], [1.0]], device="cuda")

    def turned() -> Tensor:
        cos, sin = rotations[positions].split(1, 2)
        return (x * cos + x.flip(2) * signs * sin).to(x.dtype)

    return contest(case, "x", compiled(turned), 2 * x.nbytes + len(x) * rotations[0].nbytes)


def add_rms_norm(case: Case, _: Peers) -> Contest:
    src, residual = (case[name].view(case.integer("rows"), -1) for name in ("src", "residual"))
    weight, epsilon = case["weight"], case.real("epsilon")
    others = both("add_ and rms_norm", lambda: F.rms_norm(residual.add_(src), weight.shape, weight, epsilon))
    result = contest(case, "dst", others, 4 * src.nbytes)
    result.output = residual
    return result


def swiglu(case: Case, _: Peers) -> Contest:
    gates, rest = case["src"].view(case.integer("rows"), -1).chunk(2, 1)
    return contest(case, "dst", both("silu and mul", lambda: F.silu(gates) * rest), case.bytes("src", "dst"))


def cross_entropy(case: Case, _: Peers) -> Contest:
    logits = case["logits"].view(case.integer("rows"), -1)
    targets = case["targets"].random_(logits.shape[1]).long()
    others = both("cross_entropy", lambda: F.cross_entropy(logits.float(), targets, reduction="none"))
    return contest(case, "losses", others, logits.nbytes)


def top_k(case: Case, _: Peers) -> Contest:
    src, k = case["src"].view(case.integer("rows"), -1), case.integer("k")
    return contest(case, "values", both("topk", lambda: src.topk(k).values), src.nbytes)


INFERENCE: dict[str, Callable[[Case, Peers], Contest]] = {
    "linear": linear,
    "causal_attention": causal_attention,
    "paged_decode": paged_decode,
    "quantised_gemv": quantised_gemv,
    "rope": rope,
    "add_rms_norm": add_rms_norm,
    "swiglu": swiglu,
    "cross_entropy": cross_entropy,
    "top_k": top_k,
}
