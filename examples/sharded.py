"""Shards a transformer block's linear layers over processes, with each shard on matfuse.

    torchrun --nproc-per-node 2 examples/sharded.py

The first layer of each pair is cut by column, so a process has whole heads, or its own part of the
hidden units. The second is cut by row, so it gives a partial sum, and one all-reduce adds those.
For several machines, give torchrun --nnodes, --node-rank and --master-addr too.
"""

import copy
import sys

import torch
from torch import distributed, nn

import matfuse.torch

WIDTH, HEAD_WIDTH, HIDDEN = 512, 64, 2048
OPTIONS = {"pack": True}
TOLERANCE = 1e-4  # of the output's scale


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)
        self.is_shard = False

    # The compiler never lets go of a group that it traces, or that exists when it is first
    # imported. Gloo's threads then outlive destroy_process_group(), and can abort Python's exit.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def total(self, part: torch.Tensor) -> torch.Tensor:
        if self.is_shard:
            distributed.all_reduce(part)
        return part

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.attention_norm(x)
        heads = [
            layer(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        ]
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.total(self.out(mixed.transpose(1, 2).flatten(2)))
        return x + self.total(self.down(nn.functional.gelu(self.up(self.mlp_norm(x)))))


def cut(block: Block, rank: int, count: int) -> Block:
    """One process's shard. A model too large for one machine would load only these parts."""

    def part(whole: torch.Tensor, axis: int) -> nn.Parameter:
        return nn.Parameter(whole.chunk(count, axis)[rank].clone())

    shard = copy.deepcopy(block)
    shard.is_shard = True
    for layer in (shard.query, shard.key, shard.value, shard.up):
        layer.weight, layer.bias = part(layer.weight, 0), part(layer.bias, 0)
    for layer in (shard.out, shard.down):
        layer.weight = part(layer.weight, 1)
        if rank > 0:  # the sum must have the bias once
            layer.bias = None
    return shard


def check(rank: int, count: int) -> None:
    if WIDTH // HEAD_WIDTH % count:
        sys.exit(f"{WIDTH // HEAD_WIDTH} heads cannot be shared evenly by {count} processes")
    torch.manual_seed(0)  # so that all have the same block and the same input
    block, x = Block(), torch.randn(2, 32, WIDTH)
    shard = cut(block, rank, count)

    result = torch.compile(shard, backend="matfuse", options=OPTIONS)(x)

    expected = block(x)
    error = float((result - expected).abs().max() / expected.abs().max())
    parts = matfuse.torch.explain(shard, x, options=OPTIONS).parts
    ours = sum(part.calls for part in parts if part.name == "fused_matmul")
    theirs = sum(part.calls for part in parts if part.name == "linear")
    print(
        f"shard {rank} of {count}: {ours} products on matfuse, and {theirs} on PyTorch; "
        f"the error is {error:.1e} of the unsharded result's scale"
    )
    if not error < TOLERANCE:
        sys.exit("The sharded result is wrong")


def main() -> None:
    distributed.init_process_group("gloo")
    try:
        with torch.no_grad():
            check(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
