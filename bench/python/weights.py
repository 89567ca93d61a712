"""Imitates a step of a long training run on a bfloat16 checkpoint."""

import torch

NOISE = 3e-6
"""The deviation of a step. It changes about as many weights as AdamW at a learning rate of 1e-5."""


def widened(weights: torch.Tensor) -> torch.Tensor:
    """float32 numbers that round to `weights`, with their low bits at random."""
    bits = weights.float().view(torch.int32)
    low = torch.randint_like(bits, -0x7FFF, 0x8000)
    return torch.where(weights == 0, bits, bits + low).view(torch.float32)
