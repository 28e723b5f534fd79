"""An exported network or a standalone detector, opened on a device."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from runtime.arrays import Array
from runtime.calibration import VERDICT_OUTPUTS
from runtime.engine.backend import Device, Model
from runtime.engine.backends import open_backend
from runtime.engine.open_vino import BFLOAT16
from runtime.errors import InputError
from runtime.features import Features
from runtime.formats.checksum import has_checksum, verify_checksum
from runtime.formats.metadata import read_info
from runtime.inputs.recipes import FrameRecipe, ImageRecipe, Recipe
from runtime.system.files import StrPath, check_readable

ONE_THREAD = Device(threads=1)

# A CPU is fastest while one run's activations fit its cache, as those of four 32-pixel images do.
# A GPU wants large batches.
_HOST_BATCH_VALUES, _LARGEST_HOST_BATCH, _DEVICE_BATCH = 4 * 32 * 32 * 3, 256, 64
_SMALLEST_CHUNK = 8
_CHECKPOINT_STARTS = (b"PK", b"\x80")  # a zip archive and a pickle


class Network:
    """A file that `export` or `calibrate` wrote, with what it says about itself.

    info, standalone: its metadata. `standalone` is None for a network.
    recipe: what brings an image to the shape that the file takes.
    batch_size, chunk_size: how many inputs go into one run, and to one worker at a time.
    """

    def __init__(
        self, path: StrPath, device: Device | None = None, content: bytes | None = None
    ) -> None:
        """`content` is the file's bytes, if they are already at hand."""
        self.path, self.device = Path(path), device or Device()
        self.content = _read(self.path) if content is None else content
        checked = has_checksum(self.content)
        if checked:
            verify_checksum(self.content, self.path)
        self.info, self.standalone = read_info(self.content, self.path)
        # Version 1 had no checksum. In later ones, damage may have hit the checksum itself.
        if self.standalone and self.standalone.fit_id and not checked:
            verify_checksum(self.content, self.path)
        self.recipe = self._recipe()

        resizes = self.recipe.shape != self.info.recipe.shape
        model = Model(self.content, str(path), self.info.target, resizes, self.info.precision)
        if self.standalone:
            self.device = replace(self.device, arithmetic=self.standalone.arithmetic)
        self.backend = open_backend(model, self.device)
        self._check_arithmetic()
        self._check_shapes()
        self.batch_size = _DEVICE_BATCH
        if self.backend.on_host:
            fitting = _HOST_BATCH_VALUES // math.prod(self.recipe.shape)
            self.batch_size = max(1, min(fitting, _LARGEST_HOST_BATCH))
        self.chunk_size = max(self.batch_size, _SMALLEST_CHUNK)
        self.feature_names = [n for n in self.backend.output_shapes if n not in VERDICT_OUTPUTS]

    @cached_property
    def hash(self) -> str:
        """The SHA-256 of the file, by which a calibration knows its network."""
        return hashlib.sha256(self.content).hexdigest()

    @cached_property
    def one_thread(self) -> Network:
        """This network for a worker on each core, which beats all cores on each run of a batch."""
        if self.device.threads == 1 or not self.backend.on_host:
            return self
        return Network(self.path, replace(self.device, threads=1), self.content)

    def in_arithmetic(self, arithmetic: str) -> Network:
        """Return this network as a calibration needs it, or refuse a device that cannot do that."""
        device = replace(self.device, arithmetic=arithmetic)
        if arithmetic != self.backend.arithmetic:
            return Network(self.path, device, self.content)
        self.device = device
        return self

    def name_classes(self, names: Sequence[str]) -> None:
        """Take the class names that a calibration found, if it found any."""
        if names:
            self.info = replace(self.info, classes=list(names))

    def run(self, inputs: Sequence[Array] | Array) -> dict[str, Array]:
        """Return every output by name, for one or more prepared inputs."""
        if len(inputs) == 1:
            return self.backend.run(inputs[0][None])
        starts = range(0, len(inputs), self.batch_size)
        parts = [self.backend.run(np.asarray(inputs[i : i + self.batch_size])) for i in starts]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def features(self, inputs: Sequence[Array] | Array) -> Features[Array]:
        """Return the features of one or more prepared inputs."""
        return self.features_among(self.run(inputs))

    def features_among(self, outputs: Mapping[str, Array]) -> Features[Array]:
        """Return those of a run's outputs that are features."""
        return Features(**{name: outputs[name] for name in self.feature_names})

    def prepare_all(self, sources: Sequence[object] | Array, bgr: bool) -> list[Array] | Array:
        """Bring one or more inputs to the file's shape. `bgr` is the channel order of arrays."""
        first = sources[0]
        prepared = self.recipe.prepare(first, bgr)
        # An array's rows are all alike. Copying a large one again takes as long as a GPU's run.
        if prepared is first and isinstance(sources, np.ndarray):
            return sources
        return [prepared, *(self.recipe.prepare(source, bgr) for source in sources[1:])]

    def _recipe(self) -> Recipe | FrameRecipe:
        own = self.info.recipe
        if self.standalone and self.standalone.frame_size and isinstance(own, ImageRecipe):
            (width, height), bgr = self.standalone.frame_size, self.standalone.frame_bgr
            return FrameRecipe(height, width, own.channels, bgr, own.bit_depth)
        return own

    def _check_arithmetic(self) -> None:
        needed, own = self.device.arithmetic, self.backend.arithmetic
        if needed is None or needed == own:
            return
        plain = "fp32" if self.info.precision == "fp32" else f"onnxruntime's {self.info.precision}"
        remedy = "--device openvino" if needed else "--device cpu"
        if needed == BFLOAT16:
            remedy += " on a processor with bf16"
        raise InputError(
            f"{self.path} was calibrated in {needed or plain}, and would run in {own or plain}, "
            f"which gives other scores. Use {remedy}, or calibrate again on this machine with "
            f"--device {self.device.name}."
        )

    def _check_shapes(self) -> None:
        outputs = self.backend.output_shapes
        takes_recipe = self.backend.input_shape[1:] == list(self.recipe.shape)
        gives_classes = outputs.get("logits", [])[1:] == [len(self.info.classes)]
        if not (takes_recipe and gives_classes and "latent" in outputs):
            raise InputError(f"{self.path} does not match its own metadata. Export it again.")


def _read(path: Path) -> bytes:
    check_readable(path)
    content = path.read_bytes()
    if content.startswith(_CHECKPOINT_STARTS):
        raise InputError(
            f"{path} is a checkpoint or an archive, not an ONNX network. "
            "Use the .onnx file that `python -m export` writes."
        )
    return content
