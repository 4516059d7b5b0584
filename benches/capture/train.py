"""One training step of a small transformer, in eager mode or, with --compile, under torch.compile."""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH, TOKENS, WIDTH, HEADS, LAYERS, VOCABULARY = 8, 512, 512, 8, 4, 8192


def make_layer() -> nn.Module:
    return nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.1, "gelu", batch_first=True, norm_first=True)


torch.manual_seed(0)
words, places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(TOKENS, WIDTH)
layers, head = [make_layer() for _ in range(LAYERS)], nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))
model = nn.ModuleList([words, places, *layers, head]).cuda()
mask = nn.Transformer.generate_square_subsequent_mask(TOKENS, device="cuda")


def loss_of(text: Tensor) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16):
        x = words(text[:, :-1]) + places(torch.arange(TOKENS, device="cuda"))
        for layer in layers:
            x = layer(x, mask, is_causal=True)
        return functional.cross_entropy(head(x).flatten(0, 1), text[:, 1:].flatten())


optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
forward = torch.compile(loss_of) if "--compile" in sys.argv else loss_of
loss = forward(torch.randint(VOCABULARY, (BATCH, TOKENS + 1), device="cuda"))
loss.backward()
nn.utils.clip_grad_norm_(model.parameters(), 1.0)
optimiser.step()
print(f"loss {loss.item():.3f}")
