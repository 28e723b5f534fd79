"""What the user may say about a model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from runtime.errors import InputError
from runtime.inputs.data import Data
from runtime.system.files import StrPath

PRECISIONS = ("fp32", "fp16", "int8")
TARGETS = ("x86", "arm", "cuda", "openvino")

ClassNames = StrPath | Sequence[str] | Mapping[int, str] | Mapping[str, int] | Mapping[str, str]


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `export`, which mirror the command's options.

    arch: a torchvision or timm name, or "module:callable", for a state dict.
    mean, std: the training normalisation of x / 255, in R G B order even with `bgr`.
    bgr: the model was trained on BGR images. The exported file still takes RGB.
    size: the input's side, or (width, height).
    resize: "crop" (the default), "stretch" or "letterbox".
    crop_fraction: the share of the shorter side that "crop" keeps, or of both sides for "stretch".
    interpolation: Pillow's "bilinear", "bicubic" or "nearest", or "opencv" for cv2.resize.
    bit_depth: how many bits of a 16-bit image the camera fills.
    classes: the class names in output order, a mapping between indices and names, or a file.
    weights: "ema" or "plain", where a checkpoint holds both.
    logits: which of several outputs holds the class scores, counting from 0.
    trust: let the file run code while it loads. TorchScript and .pt2 files need it.
    bn_layers: tap this many batch-norm layers. The default is all, but none for int8, fp16 and
        the target openvino.
    bn_deepest: with `bn_layers`, tap the deepest layers instead of evenly spread ones.
    precision: "fp32", "fp16" or "int8".
    data: typical inputs. They show the preprocessing that was not given, int8 is calibrated on
        them, and the self-check runs on them too.
    target: what to lay the graph out for: "x86", "arm", "cuda" or "openvino". Any file runs on any
        CPU. On a GPU, a "cuda" file runs in TF32 and the others in full float32.
    winograd: rewrite wide 3x3 convolutions to be faster on one CPU thread. fp32 only.
    companion: a pretrained timm model that runs in the same graph, for the scorer alone.
    companion_size: the side that the image is stretched to for it. The default is 112.
    """

    arch: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    size: int | tuple[int, int] | None = None
    resize: str | None = None
    crop_fraction: float | None = None
    interpolation: str | None = None
    bit_depth: int | None = None
    classes: ClassNames | None = None
    weights: str | None = None
    logits: int | None = None
    trust: bool = False
    bn_layers: int | None = None
    bn_deepest: bool = False
    precision: str = "fp32"
    data: Data | None = None
    target: str = "x86"
    winograd: bool = False
    companion: str | None = None
    companion_size: int | None = None

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            if getattr(self, name) is not None:  # one number, an array or a tensor will do too
                object.__setattr__(self, name, np.ravel(np.asarray(getattr(self, name))).tolist())
        for name, allowed in {
            "precision": PRECISIONS,
            "target": TARGETS,
            "weights": (None, "ema", "plain"),
        }.items():
            if getattr(self, name) not in allowed:
                choices = ", ".join(choice for choice in allowed if choice)
                raise InputError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        if self.precision == "int8" and self.data is None:
            raise InputError("--precision int8 needs --data, a few hundred typical images.")
        if self.winograd and self.precision != "fp32":
            raise InputError(
                f"--winograd needs fp32, since it magnifies {self.precision}'s rounding."
            )
        if not isinstance(self.classes, Iterable | os.PathLike | None):
            raise InputError(f"classes must be names or a file of them, not {self.classes!r}.")
        if self.bn_layers is not None and not isinstance(self.bn_layers, int | np.integer):
            raise InputError(f"--bn-layers must be a whole number, not {self.bn_layers!r}.")
        if self.bn_layers is not None and self.bn_layers < 0:
            raise InputError(f"--bn-layers must be 0 or more, not {self.bn_layers}.")
        if self.bn_deepest and self.bn_layers is None:
            raise InputError("--bn-deepest needs --bn-layers N, the number of layers to tap.")
        if self.companion is None:
            self.refuse(["companion_size"], "There is no --companion")
        if self.companion_size is not None and self.companion_size < 1:
            raise InputError(f"--companion-size must be positive, not {self.companion_size}.")
        if self.crop_fraction is not None and self.resize == "letterbox":
            raise InputError(
                "--resize letterbox keeps the whole image, so --crop-fraction does not apply. "
                "Leave out one of them."
            )
        if self.std is not None and not all(0 < s < 20 for s in self.std):
            raise InputError(
                f"--std must be positive and apply to x / 255, not {list(self.std)}. "
                "Divide values from the 0 to 255 scale by 255."
            )
        if self.mean is not None and not all(abs(m) <= 1 for m in self.mean):
            raise InputError(
                f"--mean applies to x / 255, so {list(self.mean)} is out of range. "
                "Divide values from the 0 to 255 scale by 255."
            )

    def refuse(self, names: Sequence[str], reason: str) -> None:
        """Raise InputError if any of these options was given. `reason` says why none applies."""
        values = {f"--{name.replace('_', '-')}": getattr(self, name) for name in names}
        given = [flag for flag, value in values.items() if value is not None and value is not False]
        if given:
            raise InputError(f"{reason}. Leave out {' and '.join(given)}.")

    @property
    def tapped_layers(self) -> int | None:
        """How many batch norms to tap, or None for all.

        In int8, fp16 and OpenVINO's bf16, none could fold later without changing the scores.
        """
        is_rounded = self.precision != "fp32" or self.target == "openvino"
        return 0 if self.bn_layers is None and is_rounded else self.bn_layers

    @property
    def width_height(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size
