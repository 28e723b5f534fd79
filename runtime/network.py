"""An exported network: inputs in, features out."""

import hashlib
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from runtime.arrays import Array, Features
from runtime.data import Sample
from runtime.errors import InputError
from runtime.files import StrPath, check_readable
from runtime.metadata import NetworkInfo, StandaloneInfo
from runtime.session import Providers, Session


class Network:
    def __init__(
        self,
        path: StrPath,
        device: str = "cpu",
        threads: int | None = None,
        providers: Providers | None = None,
        content: bytes | None = None,
    ) -> None:
        self.path = Path(path)
        if content is None:
            check_readable(self.path)
            content = self.path.read_bytes()
        if content.startswith((b"PK", b"\x80")):
            raise InputError(
                f"{path} is a checkpoint or an archive, not an ONNX network. "
                "Use the .onnx file that `python -m export` writes."
            )
        self.content = content
        self.hash = hashlib.sha256(content).hexdigest()
        self.session = Session(content, device, threads, providers, name=str(path))
        self.info = NetworkInfo.from_metadata(self.session.metadata, self.path)
        self.standalone = StandaloneInfo.from_metadata(self.session.metadata, self.path)
        shape = self.info.recipe.shape
        if self.standalone and self.standalone.frame_size:
            shape = (*self.standalone.frame_size[::-1], shape[-1])
        if list(shape) != self.session.input_shape[1:] or self.session.outputs[:1] != ["logits"]:
            raise InputError(f"{path} does not match its own metadata. Export it again.")
        # A CPU is fastest while one run's activations fit its cache; a GPU wants large batches.
        self.batch_size = (
            64 if self.session.accelerated else max(1, min(256, 12_288 // math.prod(shape)))
        )

    def features(self, batch: Array) -> Features[Array]:
        outputs = self.session.run(batch)
        absent = np.empty((len(batch), 0), np.float32)
        return Features(
            outputs["logits"],
            outputs["latent"],
            outputs.get("bn_mean", absent),
            outputs.get("bn_std", absent),
        )

    def prepare_each(self, samples: Iterable[Sample], bgr: bool = False) -> list[Array | str]:
        """Each sample's input array, or the reason why its file cannot be read."""
        results: list[Array | str] = []
        for sample in samples:
            try:
                results.append(self.info.recipe.prepare(sample.source, bgr))
            except InputError as error:
                # One bad file is an accident; a bad array means that all its siblings are bad.
                if isinstance(sample.source, np.ndarray):
                    raise InputError(f"{sample.name}: {error}") from None
                results.append(str(error))
        return results
