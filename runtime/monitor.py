"""Turn one camera's verdicts into alarms that start once and end when their cause has gone."""

import math
import time as clock
from collections import Counter

import numpy as np

from runtime.arrays import Array
from runtime.detector import Detector
from runtime.errors import InputError
from runtime.inputs.pixels import Input
from runtime.inputs.samples import Moment
from runtime.reasons import UNEXPLAINED
from runtime.streams.alarm import Alarm, Seen
from runtime.streams.evidence import Sums
from runtime.streams.recent_scenes import RecentScenes
from runtime.streams.watch import BLANK
from runtime.verdict import Inspection, Verdict

CAMERA, OUTLIERS, FROZEN = "camera", "outliers", "frozen"
USUAL_SCENES, _FEWEST_SCENES = 10_000, 100
# An empty belt between objects is one scene, so a few are remembered.
_RECENT_SCENES = 8
# A still view gives no further scenes, so these count frames. A video codec repeats an idle view
# exactly from one key frame to the next, which is up to 250 frames with x264's defaults.
_BLANK_FRAMES, _FROZEN_FRAMES, _SOUND_FRAMES = 15, 300, 150
# A camera's fault flags frames too. It takes the blame once this many scenes in a row speak for it.
_SCENES_TO_BLAME = 3
# A frame that is flagged for one of these reasons gives at least this much evidence of its fault.
_FAULT_OF_REASON = {"dark": "darker", "blurred": "blurred", "noisy": "noisy"}
_EVIDENCE_OF_A_REASON = 1.5
# While a camera alarm is on, evidence against it counts this much, or a slight fault would flicker.
_FADING = 0.4


class Monitor:
    """Watches one camera. Several may share a Detector, but each belongs to one thread.

    false_alarm_every: how many distinct scenes like the calibration's should pass, on average,
        for each false alarm.
    """

    def __init__(self, detector: Detector, false_alarm_every: float = USUAL_SCENES) -> None:
        if not _FEWEST_SCENES <= false_alarm_every < math.inf:
            raise InputError(
                f"false_alarm_every is a number of scenes, from {_FEWEST_SCENES} up, "
                f"not {false_alarm_every}."
            )
        self._detector, self._settings = detector, detector.alarm_settings()
        reasons, bar = self._settings.camera_reasons, math.log(false_alarm_every)
        self._faults = [reason for reason in reasons if reason != BLANK]
        # The columns for blank frames come after the faults'.
        self._allowances = np.array(self._settings.camera_allowances[: len(self._faults)] or 0.0)
        self._scenes = RecentScenes(_RECENT_SCENES)
        self._camera, self._outliers = Sums(len(self._faults), bar), Sums(1, bar)
        self._streaks = np.zeros(len(self._faults), int)
        self._flagged_for: Counter[str] = Counter()
        self._blank, self._frozen, self._sound = _Run(), _Run(), _Run()
        self._last_signature = b""
        self._frames = 0
        self._alarm: Alarm | None = None
        self._cause = 0  # the camera's sum that raised the alarm

    def update(self, frame: Input, time: float | None = None) -> Seen:
        """Judge the next frame, which may be anything that `Detector.detect` takes.

        `time` is the frame's, for `Alarm.since_time`. It defaults to the clock's.
        """
        return self.add(self._detector.inspect(frame), time)

    def add(self, inspection: Inspection, time: float | None = None) -> Seen:
        """Take the next frame, which the detector has already judged."""
        now = Moment(self._frames, clock.time() if time is None else time)
        self._frames += 1
        verdict, outputs = inspection.verdict, inspection.outputs
        evidence, signature = outputs["camera_evidence"], outputs["signature"].tobytes()
        self._blank.go_on(verdict.is_ood and evidence[len(self._faults) :].max() > 0, now)
        self._frozen.go_on(signature == self._last_signature, now)
        self._last_signature = signature
        new_scene = self._scenes.add(outputs["signature"], outputs["cells"])
        faults = evidence[: len(self._faults)] - self._allowances
        if new_scene:
            self._add_camera_evidence(faults, verdict, now)
            self._add_outlier_evidence(verdict, now)
        self._sound.go_on(faults[self._cause] < 0, now)

        before = self._alarm
        if before and self._has_gone(before):
            self._alarm = None
        self._alarm = self._still_view_alarm() or self._alarm
        is_any_due = new_scene and (self._camera.is_due or self._outliers.is_due)
        if is_any_due and (self._alarm is None or self._alarm.kind == OUTLIERS):
            self._alarm = self._camera_alarm(verdict) or self._alarm or self._outlier_alarm()
        if self._alarm and self._alarm.kind == CAMERA:
            self._outliers.values[:] = 0
        if self._alarm is before:
            return Seen(verdict, before, None, None, new_scene)
        return Seen(verdict, self._alarm, self._alarm, before, new_scene)

    def _add_camera_evidence(self, evidence: Array, verdict: Verdict, now: Moment) -> None:
        if fault := _FAULT_OF_REASON.get(verdict.reason):
            index = self._faults.index(fault)
            evidence[index] = max(evidence[index], _EVIDENCE_OF_A_REASON)
        if self._alarm and self._alarm.kind == CAMERA:
            evidence = np.maximum(evidence, evidence * _FADING)
        self._camera.add(evidence, now)
        self._streaks = (self._streaks + 1) * (evidence > 0)

    def _add_outlier_evidence(self, verdict: Verdict, now: Moment) -> None:
        if self._outliers.values[0] == 0:
            self._flagged_for.clear()
        if verdict.is_ood:
            self._flagged_for[verdict.reason] += 1
        evidence = self._settings.outlier_evidence(verdict, self._scenes.linger)
        self._outliers.add(np.array([evidence]), now)

    def _still_view_alarm(self) -> Alarm | None:
        """These replace a lesser alarm. In dim light some frames are blank, which is no news."""
        present = self._alarm.reason if self._alarm and self._alarm.kind == CAMERA else None
        if self._blank.frames >= _BLANK_FRAMES and present not in (BLANK, "darker"):
            self._cause, self._sound = int(self._camera.values.argmax()), _Run()
            return Alarm(CAMERA, BLANK, *self._blank.since)
        if self._frozen.frames >= _FROZEN_FRAMES and present != FROZEN and not self._blank.frames:
            return Alarm(CAMERA, FROZEN, *self._frozen.since)
        return None

    def _camera_alarm(self, verdict: Verdict) -> Alarm | None:
        sums, suspects = self._camera, self._streaks >= _SCENES_TO_BLAME
        is_due, named = sums.values == sums.bar, _FAULT_OF_REASON.get(verdict.reason)
        if self._alarm:  # two outliers in a row may look like a fault
            is_due &= suspects
        elif self._outliers.is_due and not is_due.any():
            is_due, named = suspects, self._fault_of_most_flagged()
            if named:
                is_due[self._faults.index(named)] = True
        if not is_due.any():
            return None
        # Dim light lowers the sharpness too, so a frame's own reason names the fault best.
        cause = self._faults.index(named) if named else int((sums.values * is_due).argmax())
        since = sums.since(cause) if sums.values[cause] else self._outliers.since(0)
        self._cause, sums.values[cause], self._sound = cause, sums.bar, _Run()
        return Alarm(CAMERA, self._faults[cause], *since)

    def _fault_of_most_flagged(self) -> str | None:
        for reason, count in self._flagged_for.most_common(1):
            if 2 * count > self._flagged_for.total():
                return _FAULT_OF_REASON.get(reason)
        return None

    def _outlier_alarm(self) -> Alarm | None:
        if not self._outliers.is_due:
            return None
        reason = max(self._flagged_for, key=self._flagged_for.__getitem__, default=UNEXPLAINED)
        return Alarm(OUTLIERS, reason, *self._outliers.since(0))

    def _has_gone(self, alarm: Alarm) -> bool:
        if alarm.kind == OUTLIERS:
            return bool(self._outliers.values[0] == 0)
        if alarm.reason == FROZEN:
            return self._frozen.frames == 0
        if alarm.reason == BLANK and self._blank.frames_without < _BLANK_FRAMES:
            return False
        sums = self._camera
        if self._sound.frames >= _SOUND_FRAMES:
            sums.values[:] = 0
        # One fault may raise several sums, as a blot does those of neighbouring cells.
        has_faded = alarm.reason == BLANK or sums.values[self._cause] == 0
        return bool(has_faded and sums.values.max() < sums.bar / 2)


class _Run:
    """For how many frames in a row something has held and since when, or has not held."""

    def __init__(self) -> None:
        self.frames = self.frames_without = 0
        self.since = Moment(0, 0.0)

    def go_on(self, holds: bool, now: Moment) -> None:
        if not holds:
            self.frames, self.frames_without = 0, self.frames_without + 1
            return
        if not self.frames:
            self.since = now
        self.frames, self.frames_without = self.frames + 1, 0
