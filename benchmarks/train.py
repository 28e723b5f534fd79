"""Train the small networks that some benchmarks need."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def train(
    module: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    epochs: int,
    alter: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] = lambda x, y: (x, y),
    rate: float = 0.01,
) -> nn.Module:
    """`alter` augments each batch."""
    optimiser = torch.optim.AdamW(module.parameters(), weight_decay=0.05)
    batches = max(1, len(inputs) // 64)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=epochs * batches)
    module.train()
    for _ in range(epochs):
        for rows in torch.randperm(len(inputs)).tensor_split(batches):
            x, y = alter(inputs[rows], labels[rows])
            optimiser.zero_grad()
            nn.functional.cross_entropy(module(x), y).backward()
            optimiser.step()
            schedule.step()
    return module.eval()


def shifted(x: Tensor, reach: int) -> Tensor:
    """Return NCHW images, moved together by up to `reach` pixels each way."""
    top, left = torch.randint(2 * reach + 1, (2,)).tolist()
    padded = nn.functional.pad(x, [reach] * 4, "replicate")
    return padded[:, :, top : top + x.shape[2], left : left + x.shape[3]]


def as_floats(images: Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    """uint8 NHWC images, normalised and NCHW."""
    return ((images / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)
