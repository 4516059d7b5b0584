"""An RMSNorm, written out by hand or, with --fixed, left to PyTorch."""

import sys

import torch
from torch import Tensor

TOKENS, WIDTH = 16384, 4096


def by_hand(x: Tensor, weight: Tensor) -> Tensor:
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * weight


def fixed(x: Tensor, weight: Tensor) -> Tensor:
    return torch.nn.functional.rms_norm(x, (WIDTH,), weight, 1e-5)


norm = fixed if "--fixed" in sys.argv else by_hand
x, weight = torch.randn(TOKENS, WIDTH, device="cuda"), torch.ones(WIDTH, device="cuda")
with torch.cuda.nvtx.range("norm"):
    for _ in range(10):
        y = norm(x, weight)
print(f"the mean square is {y.pow(2).mean():.4f}")
