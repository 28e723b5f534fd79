"""The class that applications use."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runtime.arrays import Array
from runtime.calibration import Calibration
from runtime.calibration_file import dump_calibration, load_calibration
from runtime.data import Data, Sample, is_one_input, open_data, snapshot
from runtime.errors import InputError
from runtime.files import StrPath, check_writable, companion, write_files
from runtime.images import Input
from runtime.network import Network
from runtime.ops import NUMPY, ONE_THREAD
from runtime.parallel import chunked, cores, ordered_map
from runtime.reset import threshold_from
from runtime.session import Providers
from runtime.threshold import check_supported
from runtime.verdict import Verdict, Verdicts


class Detector:
    """A classifier that also says whether an input is out of distribution.

    It may be shared between threads. Its pickle holds the files' contents, so it works on machines
    that do not have them.

    network: an exported NAME.onnx, or a standalone NAME.ood.onnx.
    calibration: for a network, its calibration. The default is NAME.ood.npz beside it.
    device: "cpu", "cuda" or "cuda:N". A device that does not work is an error.
    threads: the CPU threads to use. The default is all cores.
    channel_order: "rgb" or "bgr", for arrays. OpenCV's frames are "bgr".
    false_alarm_rate: a rate to use instead of the calibration's.
    providers: onnxruntime execution providers, to use instead of `device`.
    """

    def __init__(
        self,
        network: StrPath,
        calibration: StrPath | None = None,
        *,
        device: str = "cpu",
        threads: int | None = None,
        channel_order: str = "rgb",
        false_alarm_rate: float | None = None,
        providers: Providers | None = None,
    ) -> None:
        if channel_order.lower() not in ("rgb", "bgr"):
            raise InputError(f'channel_order must be "rgb" or "bgr", not {channel_order!r}.')
        self._bgr = channel_order.lower() == "bgr"
        self._placement = (device, threads, providers)
        self._network = Network(network, *self._placement)
        self._classes = np.array(self._network.info.classes, object)
        self._calibration: Calibration | None = None
        if standalone := self._network.standalone:
            if calibration is not None:
                raise InputError(f"{network} has its calibration built in. Open NAME.onnx instead.")
            self._members, self._scenes = standalone.members, standalone.scenes
            self._rate = standalone.false_alarm_rate
        else:
            path = Path(calibration or companion(self._network.path, "npz"))
            self._use(load_calibration(path, fitted_on=self._network))
        if false_alarm_rate is not None:
            self.false_alarm_rate = false_alarm_rate

    @property
    def classes(self) -> list[str]:
        return list(self._network.info.classes)

    @property
    def false_alarm_rate(self) -> float:
        """The share of in-distribution inputs to flag. It can be set without recalibrating."""
        return self._rate

    @false_alarm_rate.setter
    def false_alarm_rate(self, rate: float) -> None:
        check_supported(rate, self._scenes)
        self._rate = float(rate)

    def detect(self, image: Input) -> Verdict:
        """Judge a path, encoded bytes, a PIL image or a uint8 [height, width, channels] array."""
        return self._verdicts(self._judge([self._network.recipe.prepare(image, self._bgr)]))[0]

    def detect_batch(self, images: Iterable[Input]) -> Verdicts:
        """Judge a sequence of such images, or one [count, height, width, channels] array."""
        if isinstance(images, str | bytes | os.PathLike | Image.Image):
            raise InputError("detect_batch takes a sequence of images. For one image, use detect.")
        if isinstance(images, np.ndarray) and len(images) and is_one_input(images):
            raise InputError(f"Expected a batch, got one input of {images.shape}. Use detect.")
        size, workers = self._network.chunk_size, self._workers
        if isinstance(images, np.ndarray | Sequence):
            size = min(size, max(self._network.batch_size, math.ceil(len(images) / workers)))
            workers = min(workers, math.ceil(len(images) / size)) or 1
        else:
            images = map(snapshot, images)
        chunks: Iterable[list[Input] | Array] = chunked(images, size)
        if isinstance(images, np.ndarray):
            chunks = [images[start : start + size] for start in range(0, len(images), size)]
        # With few workers, each run needs all the threads to fill the cores.
        network = self._network.one_thread if 2 * workers > self._workers else self._network

        def work(chunk: list[Input] | Array) -> dict[str, Array]:
            return self._judge(network.prepare_all(chunk, self._bgr), network)

        parts = list(ordered_map(work, chunks, workers))
        if not parts:
            parts = [{name: array[:0] for name, array in self._judge([self._blank]).items()}]
        return self._verdicts({name: np.concatenate([p[name] for p in parts]) for name in parts[0]})

    def scan(self, data: Data, workers: int | None = None) -> Iterator[tuple[str, Verdict | str]]:
        """Judge a folder or .npz of any size, in flat memory.

        Yields each input's name with its verdict, or with the reason why it cannot be read.
        """
        network, bgr = self._network.one_thread, self._is_bgr(data)

        def work(chunk: list[Sample]) -> list[tuple[str, Verdict | str]]:
            inputs = network.prepare_each(chunk, bgr)
            readable = [array for array in inputs if not isinstance(array, str)]
            verdicts = iter(self._verdicts(self._judge(readable, network)) if readable else ())
            results = (item if isinstance(item, str) else next(verdicts) for item in inputs)
            return [(sample.name, result) for sample, result in zip(chunk, results, strict=True)]

        chunks = chunked(open_data(data).samples, network.chunk_size)
        return (row for rows in ordered_map(work, chunks, workers or self._workers) for row in rows)

    def reset_threshold(self, good: Data, independent: bool = False) -> list[str]:
        """Set the threshold from in-distribution frames, such as a new site's. The scorer stays.

        good: a folder, an .npz, an array or an iterable of batches, none used in calibration.
        independent: count every frame as a scene of its own, however alike they look.

        Returns the reason for each file that was skipped.
        """
        calibration, bgr = self._own_calibration(), self._is_bgr(good)
        threshold, skipped = threshold_from(
            open_data(good), self._network, calibration.scorer, self._rate, bgr, independent
        )
        self._use(replace(calibration, threshold=threshold, false_alarm_rate=self._rate))
        return skipped

    def save(self, path: StrPath) -> None:
        """Write the calibration, with the present threshold and false-alarm rate."""
        calibration = replace(self._own_calibration(), false_alarm_rate=self._rate)
        check_writable(Path(path), [self._network.path])
        write_files({Path(path): dump_calibration(calibration)})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_network": (self._network.path, self._network.content)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        path, content = state["_network"]
        self._network = Network(path, *self._placement, content=content)

    @property
    def _workers(self) -> int:
        return self._placement[1] or cores()

    @property
    def _blank(self) -> Array:
        dtype = np.uint8 if self._network.info.normalisation else np.float32
        return np.zeros(self._network.recipe.shape, dtype)

    def _is_bgr(self, data: Data) -> bool:
        """Arrays in an .npz are RGB, whatever the camera's channel order."""
        return self._bgr and not isinstance(data, str | os.PathLike)

    def _use(self, calibration: Calibration) -> None:
        self._calibration, self._members = calibration, calibration.members
        self._scenes, self._rate = calibration.threshold.scenes, calibration.false_alarm_rate

    def _own_calibration(self) -> Calibration:
        if self._calibration is None:
            raise InputError(
                f"{self._network.path} has its threshold built in. Open the network, NAME.onnx, "
                "with NAME.ood.npz beside it."
            )
        return self._calibration

    def _judge(
        self, inputs: Sequence[Array] | Array, network: Network | None = None
    ) -> dict[str, Array]:
        network = network or self._network
        if self._calibration is None:
            return network.run(inputs)
        features = network.features(inputs)
        ops = NUMPY if network.session.accelerated else ONE_THREAD
        with np.errstate(all="ignore"):
            return self._calibration.judge(ops, features)

    def _verdicts(self, judged: dict[str, Array]) -> Verdicts:
        label, p_value = judged["label"], judged["p_value"]
        why = {name: judged["member_p_values"][:, i] for i, name in enumerate(self._members)}
        is_ood = p_value <= self._rate
        names = self._classes.take(label)
        return Verdicts(label, names, judged["confidence"], judged["score"], p_value, is_ood, why)
