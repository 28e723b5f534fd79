"""What calibration stores for streams, and the outputs that it adds. calibrate.streams fits it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from runtime.arrays import Array
from runtime.features import Features
from runtime.formats.stored import stored, stored_as
from runtime.picture import PICTURE, log_picture
from runtime.scorers.ops import Ops, Tensor
from runtime.streams.evidence import OUTLIER_GAIN, frame_p_value, outlier_odds
from runtime.thresholds.threshold import Threshold
from runtime.verdict import Verdict

STREAM_OUTPUTS = ("signature", "cells", "camera_evidence")
# The reason of the columns of `camera_evidence` that count by frames, and not by scenes.
BLANK = "blank"
# A class that scored low in calibration may not on another site. This is an average class's offset.
_LEAST_SITE_OFFSET = -0.03


@stored_as("alarm-settings")
@dataclass(frozen=True)
class AlarmSettings:
    """What a monitor needs beside each frame's outputs. A standalone file has it as metadata."""

    camera_reasons: Sequence[str] = stored("camera_reasons")  # one a column of `camera_evidence`
    # What is taken off the evidence for outliers, by predicted class.
    class_offsets: Sequence[float] = stored("class_offsets")
    # A video's frames score higher than still images. These are the scores of good images that were
    # made to look like frames, ascending, and the offsets that go with them. Both may be empty.
    frame_scores: Sequence[float] = stored("frame_scores")
    frame_offsets: Sequence[float] = stored("frame_offsets")
    # What is taken off each column of `camera_evidence`, after the threshold was reset on site.
    camera_allowances: Sequence[float] = stored("camera_allowances", default=())

    def at_site(self, threshold: Threshold) -> AlarmSettings:
        """Return these settings for a threshold. One that was reset has seen the real frames."""
        if not threshold.camera_allowances:
            return self
        offsets = tuple(max(offset, _LEAST_SITE_OFFSET) for offset in self.class_offsets)
        return AlarmSettings(self.camera_reasons, offsets, (), (), threshold.camera_allowances)

    def outlier_evidence(self, verdict: Verdict, is_video: bool) -> float:
        """Return what a new scene adds to the sum for outliers."""
        p_value, offsets = verdict.p_value, self.class_offsets
        if is_video and self.frame_scores:
            p_value = frame_p_value(p_value, verdict.score, self.frame_scores)
            offsets = self.frame_offsets
        return OUTLIER_GAIN * (math.log(outlier_odds(p_value)) - offsets[verdict.label])


@stored_as("watch")
@dataclass(frozen=True)
class Watch:
    """Linear maps from a frame's features to what tells its scene, and its camera's state.

    Two frames show one scene if their `signature`s, or their `cells`, are less than 1 apart.
    `camera_evidence` holds the log-likelihood ratio of each fault, against a sound camera.
    """

    feature: str = stored("feature")
    to_signature: Array = stored("to_signature")  # [the feature's width, components]
    to_cells: Array = stored("to_cells")  # [the picture's columns, cells]
    to_evidence: Array = stored("to_evidence")  # [the picture's columns, faults]
    evidence_offsets: Array = stored("evidence_offsets")  # [faults]
    # One scene says no more than this against a fault, and for it.
    least_evidence: float = stored("least_evidence")
    most_evidence: Array = stored("most_evidence")  # [faults]
    settings: AlarmSettings = stored("settings")

    @property
    def reads(self) -> tuple[str, ...]:
        """The features that `outputs` needs."""
        return (self.feature, PICTURE)

    @property
    def widths(self) -> dict[str, int]:
        """The width of each output."""
        maps = (self.to_signature, self.to_cells, self.to_evidence)
        return {name: matrix.shape[1] for name, matrix in zip(STREAM_OUTPUTS, maps, strict=True)}

    def outputs(self, xp: Ops, x: Features[Tensor]) -> dict[str, Tensor]:
        """Return each of STREAM_OUTPUTS, as [batch, its width]."""
        picture = x.once(log_picture, xp)
        evidence = xp.matmul(picture, self.to_evidence) + self.evidence_offsets
        return {
            "signature": xp.matmul(x[self.feature], self.to_signature),
            "cells": xp.matmul(picture, self.to_cells),
            "camera_evidence": xp.clip(evidence, self.least_evidence, self.most_evidence),
        }
