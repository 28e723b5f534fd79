"""What the user may ask of a calibration."""

from collections.abc import Sequence
from dataclasses import dataclass

from runtime.inputs.data import Data
from runtime.system.files import StrPath


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `calibrate`, which mirror the command's options.

    scorer: "fused", or another name from docs/scorers.md.
    false_alarm_rate: the share of in-distribution inputs to flag.
    ood: a list of outlier sets to learn from.
    accept: a list of sets of images that were flagged or set aside, but are good.
    check: in-distribution inputs from a separate recording, to measure false alarms on.
    frame_size: (width, height) of the frames that the standalone file should resize itself.
    frame_bgr: the standalone file takes BGR frames.
    flag_camera_changes: treat changes of brightness, focus and compression as outliers.
    independent: count every image as a scene of its own, unless it is an exact copy.
    ignore_labels: do not take DATA's folders or labels as classes.
    keep_normalisation: do not check the network's preprocessing against the images.
    device: "cpu", "openvino", "cuda" or "cuda:N".
    progress: show progress bars on standard error.
    check_ood: a list of outlier sets to measure detection on, and never to learn from.
    json: a file to write the measurements of `check` and `check_ood` to.
    """

    scorer: str = "fused"
    false_alarm_rate: float = 0.05
    ood: Sequence[Data] = ()
    check: Data | None = None
    frame_size: tuple[int, int] | None = None
    frame_bgr: bool = False
    flag_camera_changes: bool = False
    independent: bool = False
    ignore_labels: bool = False
    keep_normalisation: bool = False
    device: str = "cpu"
    progress: bool = False
    accept: Sequence[Data] = ()
    check_ood: Sequence[Data] = ()
    json: StrPath | None = None
