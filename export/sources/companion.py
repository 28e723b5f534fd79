"""A pretrained timm network, as a frozen companion whose features fine-tuning never touched."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from export.options import Options
from export.sources.source import Source
from export.sources.torch_file import download_timm
from export.sources.torch_module import Loaded, from_module
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.inputs.recipes import ImageRecipe


@dataclass(frozen=True)
class Companion:
    """A companion's plain graph, with the preprocessing that it was trained with."""

    source: Source
    recipe: ImageRecipe
    mean: list[float]
    std: list[float]

    def features(self, images: Array) -> Array:
        """Return what PyTorch makes of uint8 [count, height, width, channels], of any size."""
        planes = torch.from_numpy(images).permute(0, 3, 1, 2).float()
        size = (self.recipe.height, self.recipe.width)
        planes = nn.functional.interpolate(planes, size, mode="bicubic", antialias=True)
        mean, std = (torch.tensor(values).reshape(3, 1, 1) for values in (self.mean, self.std))
        return self.source.run(((planes / 255 - mean) / std).numpy())[0]


class _Summary(nn.Module):
    """The network's pooled features at unit length, and those of a transformer's other tokens."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        inner = self.network.forward_features(image)
        parts = [self.network.forward_head(inner, pre_logits=True)]
        if getattr(self.network, "global_pool", None) == "token":
            parts.append(inner[:, self.network.num_prefix_tokens :].mean(dim=1))
        return torch.cat([nn.functional.normalize(part) for part in parts], dim=1)


def load_companion(name: str, side: int) -> Companion:
    """Download timm's pretrained model `name`, and trace it for square images of this side."""
    import timm

    if not (name.startswith("local-dir:") or timm.is_model(name.removeprefix("timm/"))):
        raise InputError(
            "--companion takes the name of a pretrained timm model, such as "
            f"vit_small_patch14_dinov2.lvd142m, not {name!r}."
        )
    recipe, network = ImageRecipe(side, side), download_timm(name)
    if hasattr(network, "set_input_size"):
        network.set_input_size(img_size=(side, side))
    try:
        source = from_module(Loaded(_Summary(network)), Options(size=side))
    except InputError as error:
        raise InputError(
            f"the companion {name} does not run at {side} pixels. Try another --companion-size."
        ) from error
    settings = network.pretrained_cfg
    return Companion(source, recipe, list(settings["mean"]), list(settings["std"]))
