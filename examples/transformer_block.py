"""A transformer block with two NumPy ops in it learns to reverse sequences.

The ops become PyTorch operations, so the block trains on a GPU if there is one, and
`--compile` fuses them with the rest of the model.
"""

import sys

import numpy as np
import torch

import customops as co

TOKENS, LENGTH, WIDTH = 12, 8, 32


class RmsNorm(co.UserFunction):
    signature = "(n),(n)->(n)"
    vectorized = True

    def forward(self, ctx, x, weight):
        ctx.state = 1 / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6)
        return x * ctx.state * weight

    def backward(self, ctx, g):
        (x, weight), scale = ctx.inputs, ctx.state
        z, h = x * scale, g * weight
        return scale * (h - z * np.mean(h * z, -1, keepdims=True)), g * z


class SwiGlu(co.UserFunction):
    signature = "(),()->()"

    def forward(self, ctx, gate, up):
        return gate * (1 + np.tanh(gate / 2)) / 2 * up

    def backward(self, ctx, g):
        gate, up = ctx.inputs
        s = (1 + np.tanh(gate / 2)) / 2
        return g * up * s * (1 + gate * (1 - s)), g * gate * s


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = co.to_torch(RmsNorm(), native=True)
        self.swiglu = co.to_torch(SwiGlu(), native=True)
        self.gains = torch.nn.Parameter(torch.ones(2, WIDTH))
        self.places = torch.nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.embed = torch.nn.Embedding(TOKENS, WIDTH)
        self.attention = torch.nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.widen = torch.nn.Linear(WIDTH, 4 * WIDTH)
        self.narrow = torch.nn.Linear(2 * WIDTH, WIDTH)
        self.read = torch.nn.Linear(WIDTH, TOKENS)

    def forward(self, tokens):
        x = self.embed(tokens) + self.places
        h = self.norm(x, self.gains[0])
        x = x + self.attention(h, h, h, need_weights=False)[0]
        gate, up = self.widen(self.norm(x, self.gains[1])).chunk(2, -1)
        return self.read(x + self.narrow(self.swiglu(gate, up)))


def main():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    block = Block().to(device)
    model = torch.compile(block, fullgraph=True) if "--compile" in sys.argv else block
    optimizer = torch.optim.Adam(block.parameters(), 1e-2)
    for step in range(151):
        tokens = torch.randint(TOKENS, (64, LENGTH), device=device)
        logits = model(tokens)
        loss = torch.nn.functional.cross_entropy(logits.mT, tokens.flip(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step:3} on {device}: loss {loss.item():.4f}")
    assert (logits.argmax(-1) == tokens.flip(1)).float().mean() > 0.99


if __name__ == "__main__":
    main()
