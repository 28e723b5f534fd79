"""An exported network or a standalone detector, opened on a device."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from runtime.arrays import Array, Features
from runtime.engine.session import Providers, Session, uses_cuda
from runtime.errors import InputError
from runtime.formats.checksum import has_checksum, verify_checksum
from runtime.formats.metadata import NetworkInfo, StandaloneInfo, targets_cuda
from runtime.inputs.recipes import FrameRecipe, ImageRecipe, Recipe
from runtime.system.files import StrPath, check_readable


class Network:
    def __init__(
        self,
        path: StrPath,
        device: str = "cpu",
        threads: int | None = None,
        providers: Providers | None = None,
        content: bytes | None = None,
    ) -> None:
        """`content` is the file's bytes, if they are already at hand."""
        self.path = Path(path)
        if content is None:
            check_readable(self.path)
            content = self.path.read_bytes()
        if content.startswith((b"PK", b"\x80")):
            raise InputError(
                f"{path} is a checkpoint or an archive, not an ONNX network. "
                "Use the .onnx file that `python -m export` writes."
            )
        if checked := has_checksum(content):
            verify_checksum(content, self.path)
        self.content = content
        self._threads = threads
        cuda = uses_cuda(device, providers)
        fast = cuda and targets_cuda(content)
        self.session = Session(content, device, threads, providers, str(path), tf32=fast, nhwc=fast)
        self.info = NetworkInfo.from_metadata(self.session.metadata, self.path)
        self.standalone = StandaloneInfo.from_metadata(self.session.metadata, self.path)
        # Version 1 had no checksum. In later ones, damage may have hit the checksum itself.
        if self.standalone and self.standalone.fit_id and not checked:
            verify_checksum(content, self.path)
        self.recipe: Recipe | FrameRecipe = self.info.recipe
        if self.standalone and self.standalone.frame_size and isinstance(self.recipe, ImageRecipe):
            width, height = self.standalone.frame_size
            channels, bit_depth = self.recipe.channels, self.recipe.bit_depth
            self.recipe = FrameRecipe(height, width, channels, self.standalone.frame_bgr, bit_depth)
        if cuda and not fast and self.recipe.shape != self.info.recipe.shape:
            raise InputError(
                f"{path} resizes frames in a way that CUDA cannot. "
                "Export with --target cuda and calibrate again, or open NAME.onnx instead."
            )
        shapes = self.session.shapes
        declared = [self.session.input_shape[1:], shapes.get("logits", [])[1:], "latent" in shapes]
        if declared != [list(self.recipe.shape), [len(self.info.classes)], True]:
            raise InputError(f"{path} does not match its own metadata. Export it again.")
        # A CPU is fastest while one run's activations fit its cache; a GPU wants large batches.
        fitting = max(1, min(256, 12_288 // math.prod(self.recipe.shape)))
        self.batch_size = 64 if self.session.accelerated else fitting
        # How many inputs one worker takes at a time.
        self.chunk_size = max(self.batch_size, 8)

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @cached_property
    def one_thread(self) -> "Network":
        """For a worker on each core, which beats all cores on each run of a long batch."""
        if self._threads == 1 or self.session.accelerated:
            return self
        return Network(self.path, threads=1, content=self.content)

    def run(self, inputs: Sequence[Array] | Array) -> dict[str, Array]:
        """Every output, for one or more prepared inputs."""
        if len(inputs) == 1:
            return self.session.run(inputs[0][None])
        starts = range(0, len(inputs), self.batch_size)
        parts = [self.session.run(np.asarray(inputs[i : i + self.batch_size])) for i in starts]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def features(self, inputs: Sequence[Array] | Array) -> Features[Array]:
        return self.features_of(self.run(inputs))

    def features_of(self, outputs: Mapping[str, Array]) -> Features[Array]:
        absent = outputs["logits"][:, :0]
        return Features(
            outputs["logits"],
            outputs["latent"],
            outputs.get("bn_mean", absent),
            outputs.get("bn_std", absent),
        )

    def prepare_all(self, sources: Sequence[object] | Array, bgr: bool) -> list[Array] | Array:
        first = sources[0]
        prepared = self.recipe.prepare(first, bgr)
        # An array's rows are all alike. Copying a large one again takes as long as a GPU's run.
        if prepared is first and isinstance(sources, np.ndarray):
            return sources
        return [prepared, *(self.recipe.prepare(source, bgr) for source in sources[1:])]
