"""The class that applications use."""

import io
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from runtime.arrays import Array
from runtime.calibration import VERDICT_OUTPUTS, Calibration, SiteThreshold
from runtime.engine.backend import Device, Providers
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.formats.calibration_file import (
    check_replaceable,
    dump_calibration,
    load_calibration,
    parse_calibration,
)
from runtime.formats.stored import decode
from runtime.inputs.data import Data, is_one_input, open_data
from runtime.inputs.pixels import Input
from runtime.inputs.prepared import Prepared, Skipped, map_prepared
from runtime.inputs.snapshots import snapshots
from runtime.legend import Legend
from runtime.scorers.ops import NUMPY, NUMPY_ONE_THREAD
from runtime.streams.flagged import USUAL_CAP, FlaggedFolder, name_of
from runtime.streams.watch import AlarmSettings
from runtime.system.cores import cores
from runtime.system.files import StrPath, check_writable, ood_file, write_files
from runtime.system.parallel import chunked, ordered_map
from runtime.thresholds.reset import threshold_from
from runtime.thresholds.site import load_site_threshold, standalone_fit_id
from runtime.thresholds.threshold import check_supported
from runtime.verdict import Inspection, Verdict, Verdicts

_IDENTITY_DIGITS = 12


class Detector:
    """A classifier that also says whether an input is out of distribution.

    It may be shared between threads. Its pickle holds the files' contents, so it works on machines
    that do not have them.

    network: an exported NAME.onnx, or a standalone NAME.ood.onnx.
    calibration: a calibration to use instead of NAME.ood.npz or the built-in one, such as a site's.
    device: "cpu", "openvino", "cuda" or "cuda:N". A device that does not work is an error.
    threads: the CPU threads to use. The default is all that the process may use.
    channel_order: "rgb" or "bgr", for arrays. OpenCV's frames are "bgr".
    false_alarm_rate: a rate to use instead of the calibration's.
    providers: onnxruntime execution providers, to use instead of `device`.
    save_flagged: a folder to keep flagged images in, one a scene.
    most_saved: how many images that folder may hold.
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
        save_flagged: StrPath | None = None,
        most_saved: int = USUAL_CAP,
    ) -> None:
        if channel_order.lower() not in ("rgb", "bgr"):
            raise InputError(f'channel_order must be "rgb" or "bgr", not {channel_order!r}.')
        opened = Network(network, Device(device, threads, providers))
        self._open(opened, bgr=channel_order.lower() == "bgr")
        if opened.standalone is None:
            path = Path(calibration or ood_file(opened.path, "npz"))
            fitted = load_calibration(path, opened.path, opened.hash)
            self._network = opened.in_arithmetic(fitted.arithmetic)
            self._use(fitted)
        elif calibration is not None:
            self._use(load_site_threshold(Path(calibration), opened))
        if false_alarm_rate is not None:
            self.false_alarm_rate = false_alarm_rate
        self._save_flagged_in(save_flagged, most_saved)

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the network's outputs."""
        return list(self._network.info.classes)

    @property
    def identity(self) -> str:
        """Names this network with this fit of its scorer, in NAME.onnx and NAME.ood.onnx alike."""
        own = self._calibration.fit_id if self._calibration else standalone_fit_id(self._network)
        return own[:_IDENTITY_DIGITS]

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
        return self.inspect(image).verdict

    def inspect(self, image: Input) -> Inspection:
        """Judge an image as `detect` does, and return what a Monitor needs too."""
        pixels = self._network.recipe.prepare(image, self._bgr)
        seen = self._legend.inspection(self._judge([pixels]), 0, self._rate, pixels)
        if self.flagged:
            self.flagged.offer(seen, image, name_of(image), self._bgr)
        return seen

    def detect_batch(self, images: Iterable[Input]) -> Verdicts:
        """Judge a sequence of such images, or one [count, height, width, channels] array."""
        if isinstance(images, str | bytes | bytearray | os.PathLike | Image.Image):
            raise InputError("detect_batch takes a sequence of images. For one image, use detect.")
        if isinstance(images, np.ndarray) and len(images) and is_one_input(images):
            raise InputError(f"Expected a batch, got one input of {images.shape}. Use detect.")
        size, workers = self._network.chunk_size, self._workers
        if isinstance(images, np.ndarray | Sequence):
            size = min(size, max(self._network.batch_size, math.ceil(len(images) / workers)))
            workers = min(workers, math.ceil(len(images) / size)) or 1
        chunks: Iterable[Any]
        if isinstance(images, np.ndarray):
            chunks = [images[start : start + size] for start in range(0, len(images), size)]
        else:
            chunks = chunked(snapshots(images), size)
        # With few workers, each run needs all the threads to fill the cores.
        network = self._network.one_thread if 2 * workers > self._workers else self._network

        def work(chunk: list[object] | Array) -> tuple[Any, Any, dict[str, Array]]:
            pixels = network.prepare_all(chunk, self._bgr)
            judged = self._judge(pixels, network)
            return chunk, pixels, {name: judged[name] for name in VERDICT_OUTPUTS if name in judged}

        parts = []
        for chunk, pixels, judged in ordered_map(work, chunks, workers):
            parts.append(judged)
            if self.flagged:
                for row, source in enumerate(chunk):
                    seen = self._legend.inspection(judged, row, self._rate, pixels[row])
                    self.flagged.offer(seen, source, name_of(source), self._bgr)
        if not parts:
            parts = [{name: array[:0] for name, array in self._judge([self._blank]).items()}]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return self._legend.verdicts(joined, self._rate)

    def scan(self, data: Data, workers: int | None = None) -> Iterator[tuple[str, Verdict | str]]:
        """Judge a folder, a CSV, an .npz or a video of any size, in flat memory.

        Yields each input's name with its verdict, or with the reason why it cannot be read.
        """
        return (
            (row.name, row.reason) if isinstance(row, Skipped) else (row[0].name, row[1].verdict)
            for row in self.inspect_all(data, workers)
        )

    def inspect_all(
        self, data: Data, workers: int | None = None
    ) -> Iterator[tuple[Prepared, Inspection] | Skipped]:
        """Judge DATA as `scan` does, and yield what a Monitor needs too."""
        kept = [self.flagged.folder] if self.flagged else []
        network, dataset = self._network.one_thread, open_data(data, kept, every_frame=True)
        size, bgr = 1 if dataset.live else network.chunk_size, self._is_bgr(data)

        def work(chunk: list[Prepared]) -> list[tuple[Prepared, Inspection]]:
            judged = self._judge([item.pixels for item in chunk], network)
            return [
                (item, self._legend.inspection(judged, row, self._rate, item.pixels))
                for row, item in enumerate(chunk)
            ]

        def rows() -> Iterator[tuple[Prepared, Inspection] | Skipped]:
            count = workers or self._workers
            for row in map_prepared(work, dataset.samples, network.recipe, size, count, bgr):
                if self.flagged and not isinstance(row, Skipped):
                    self.flagged.offer(row[1], row[0].source, row[0].name, bgr)
                yield row

        return rows()

    def alarm_settings(self) -> AlarmSettings:
        """Return what the calibration holds for streams, or refuse one that holds nothing."""
        network = self._network
        if self._calibration and self._calibration.watch:
            return self._calibration.watch.settings.at_site(self._calibration.threshold)
        if network.standalone and network.standalone.alarm_settings:
            own = cast(AlarmSettings, decode(network.standalone.alarm_settings, {}))
            return own.at_site(self._site.threshold) if self._site else own
        if not network.info.takes_images:
            raise InputError(f"{network.path} takes no images, so it has no scenes to tell apart.")
        raise InputError(
            f"{network.path} is too old to tell scenes apart, which a Monitor and --save-flagged "
            "need. Export the model again, and recalibrate."
        )

    def reset_threshold(self, good: Data, independent: bool = False) -> list[str]:
        """Set the threshold from in-distribution frames, such as a new site's. The scorer stays.

        good: a folder, an .npz, an array or an iterable of batches, none used in calibration.
        independent: count every frame as a scene of its own, unless it is an exact copy.

        Returns the reason for each file that was skipped.
        """
        threshold, skipped = threshold_from(
            open_data(good), self._network, self._judge, self._rate, self._is_bgr(good), independent
        )
        if self._calibration is None:
            self._use(SiteThreshold(standalone_fit_id(self._network), threshold, self._rate))
        else:
            self._use(replace(self._calibration, threshold=threshold, false_alarm_rate=self._rate))
        return skipped

    def save(self, path: StrPath) -> None:
        """Write the calibration, with the present threshold and false-alarm rate.

        From a standalone file, it holds those two alone. Only a calibration is ever overwritten.
        """
        calibration = self._calibration or self._site
        if calibration is None:
            raise InputError(
                f"{self._network.path} still has its built-in threshold, so there is nothing to "
                "save. Call reset_threshold first."
            )
        check_writable(Path(path), [self._network.path])
        check_replaceable(Path(path), calibration)
        content = dump_calibration(replace(calibration, false_alarm_rate=self._rate))
        write_files({Path(path): content})

    def __getstate__(self) -> dict[str, Any]:
        # Plain values and the files' contents, so that a pickle depends on no other class.
        calibration = self._calibration or self._site
        return {
            "path": str(self._network.path),
            "content": self._network.content,
            "device": astuple(self._network.device),
            "bgr": self._bgr,
            "calibration": calibration and dump_calibration(calibration),
            "rate": self._rate,
            "flagged": self.flagged and (str(self.flagged.folder), self.flagged.cap),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        network = Network(state["path"], Device(*state["device"]), state["content"])
        self._open(network, state["bgr"])
        if state["calibration"]:
            self._use(parse_calibration(io.BytesIO(state["calibration"]), network.path, ""))
        self._rate = state["rate"]
        self._save_flagged_in(*state.get("flagged") or (None, USUAL_CAP))

    def _save_flagged_in(self, folder: StrPath | None, cap: int) -> None:
        self.flagged: FlaggedFolder | None = None
        if folder is not None:
            self.alarm_settings()
            bit_depth = getattr(self._network.recipe, "bit_depth", None)
            self.flagged = FlaggedFolder(folder, cap, bit_depth)

    def _open(self, network: Network, bgr: bool) -> None:
        if bgr and not network.info.takes_images:
            raise InputError(f"{network.path} takes no images, so it has no channel order.")
        self._network, self._bgr = network, bgr
        # A network gets a calibration. A standalone file has its own, whose threshold a site's
        # may replace.
        self._calibration: Calibration | None = None
        self._site: SiteThreshold | None = None
        if standalone := network.standalone:
            self._scenes, self._rate = standalone.scenes, standalone.false_alarm_rate
            self._legend = Legend(network.info.classes, standalone.members, standalone.reasons)

    @property
    def _workers(self) -> int:
        return self._network.device.threads or cores()

    @property
    def _blank(self) -> Array:
        dtype = np.uint8 if self._network.info.takes_images else np.float32
        return np.zeros(self._network.recipe.shape, dtype)

    def _is_bgr(self, data: Data) -> bool:
        """Arrays in an .npz are RGB, whatever the camera's channel order."""
        return self._bgr and not isinstance(data, str | os.PathLike)

    def _use(self, calibration: Calibration | SiteThreshold) -> None:
        if isinstance(calibration, SiteThreshold):
            self._site = calibration
        else:
            self._calibration = calibration
            self._network.name_classes(calibration.classes)
            self._legend = calibration.legend(self._network.info.classes)
        self._scenes, self._rate = calibration.threshold.scenes, calibration.false_alarm_rate

    def _judge(
        self, inputs: Sequence[Array] | Array, network: Network | None = None
    ) -> dict[str, Array]:
        """The network's outputs and the verdicts' fields, by name."""
        network = network or self._network
        outputs = network.run(inputs)
        if self._calibration is not None:
            ops = NUMPY_ONE_THREAD if network.backend.on_host else NUMPY
            with np.errstate(all="ignore"):
                outputs |= self._calibration.judge(ops, network.features_among(outputs))
        elif self._site is not None:
            outputs["p_value"] = self._site.threshold.p_value(NUMPY, outputs["score"])
        return outputs
