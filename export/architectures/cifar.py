"""The networks of the CIFAR literature, which no library ships."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


def _pool(x: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(x, 1).flatten(1)


class Block(nn.Module):
    """A run of layers at one resolution."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.layer = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.layer(x)
        return result


class DenseLayer(nn.Module):
    """A bottleneck layer, whose new channels are appended to its input."""

    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, 4 * growth, 1)
        self.bn2, self.conv2 = nn.BatchNorm2d(4 * growth), _conv(4 * growth, growth, 3)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.conv2(F.relu(self.bn2(self.conv1(F.relu(self.bn1(x))))))], 1)


class Transition(nn.Module):
    """The step between two dense blocks, which halves the resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(self.conv1(F.relu(self.bn1(x))), 2)


class DenseNet(nn.Module):
    """DenseNet-BC (Huang et al. 2017). `widths` are the channels that enter the three blocks."""

    def __init__(
        self, layers: int, growth: int, widths: Sequence[int], classes: int, channels: int = 3
    ) -> None:
        super().__init__()
        ends = [width + layers * growth for width in widths]
        self.conv1 = _conv(channels, widths[0], 3)
        self.block1, self.block2, self.block3 = (
            Block([DenseLayer(width + i * growth, growth) for i in range(layers)])
            for width in widths
        )
        self.trans1, self.trans2 = Transition(ends[0], widths[1]), Transition(ends[1], widths[2])
        self.bn1, self.fc = nn.BatchNorm2d(ends[2]), nn.Linear(ends[2], classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.block3(self.trans2(self.block2(self.trans1(self.block1(self.conv1(x))))))
        logits: Tensor = self.fc(_pool(F.relu(self.bn1(x))))
        return logits


class WideLayer(nn.Module):
    """A residual layer whose batch norms come before its convolutions."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), _conv(outputs, outputs, 3)
        self.shortcut = _conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = F.relu(self.bn1(x))
        residual: Tensor = self.conv2(F.relu(self.bn2(self.conv1(active))))
        return residual.add(x if self.shortcut is None else self.shortcut(active))


class WideResNet(nn.Module):
    """WRN (Zagoruyko and Komodakis 2016). `widths` are the stem's and the three blocks'."""

    def __init__(self, layers: int, widths: Sequence[int], classes: int, channels: int = 3) -> None:
        super().__init__()
        self.conv1 = _conv(channels, widths[0], 3)
        self.block1, self.block2, self.block3 = (
            Block([WideLayer(a, b, stride), *(WideLayer(b, b, 1) for _ in range(layers - 1))])
            for a, b, stride in zip(widths[:-1], widths[1:], (1, 2, 2), strict=True)
        )
        self.bn1, self.fc = nn.BatchNorm2d(widths[3]), nn.Linear(widths[3], classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.block3(self.block2(self.block1(self.conv1(x))))
        logits: Tensor = self.fc(_pool(F.relu(self.bn1(x))))
        return logits


class ResidualLayer(nn.Module):
    """A residual layer whose batch norms follow its convolutions."""

    def __init__(self, inputs: int, outputs: int, stride: int, project: bool) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.stride, self.extra = stride, outputs - inputs
        self.shortcut = None
        if project and (stride > 1 or self.extra):
            self.shortcut = nn.Sequential(
                _conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.shortcut is not None:
            x = self.shortcut(x)
        elif self.stride > 1 or self.extra:
            padding = (0, 0, 0, 0, self.extra // 2, self.extra - self.extra // 2)
            x = F.pad(x[:, :, :: self.stride, :: self.stride], padding)
        return F.relu(residual + x)


class ResNet(nn.Module):
    """ResNet for CIFAR (He et al. 2016). Shortcuts project, or else subsample and zero-pad."""

    def __init__(
        self,
        layers: Sequence[int],
        widths: Sequence[int],
        classes: int,
        channels: int = 3,
        project: bool = False,
    ) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(channels, widths[0], 3), nn.BatchNorm2d(widths[0])
        self.stages = [f"layer{i + 1}" for i in range(len(layers))]
        for i, name in enumerate(self.stages):
            first = ResidualLayer(widths[i], widths[i + 1], 2 if i else 1, project)
            rest = (
                ResidualLayer(widths[i + 1], widths[i + 1], 1, project) for _ in range(1, layers[i])
            )
            self.add_module(name, nn.Sequential(first, *rest))
        self.fc = nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(self.bn1(self.conv1(x)))
        for name in self.stages:
            x = self.get_submodule(name)(x)
        logits: Tensor = self.fc(_pool(x))
        return logits
