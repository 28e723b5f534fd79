"""Alarms on streams of stripes."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, ndimage

from calibrate import calibrate
from calibrate.features import camera
from runtime import Detector, InputError, Monitor
from runtime.inputs.samples import Moment
from runtime.streams.evidence import Sums, outlier_odds
from runtime.streams.recent_scenes import RecentScenes
from runtime.thresholds import reset
from tests.pictures import save_folder, stripes, with_outliers
from tests.tools import ROOT

GOOD, LABELS = stripes(600, 7)


@pytest.fixture(scope="module")
def detector(calibrated):
    return Detector(calibrated.with_suffix(".ood.onnx"), threads=1)


def noisy(frames, sigma=1.5):
    noise = np.random.default_rng(0).normal(0, sigma, frames.shape)
    return np.clip(frames + noise + 0.5, 0, 255).astype(np.uint8)


def events(detector, frames):
    """(frame, alarm) for each start, and (frame, None) for each end."""
    monitor, found, on = Monitor(detector), [], None
    for number, frame in enumerate(frames):
        seen = monitor.update(frame, time=number / 10)
        found += [(number, None)] if seen.ended else []
        found += [(number, seen.started)] if seen.started else []
        assert seen.ended in (None, on)
        on = seen.started or (None if seen.ended else on)
        assert seen.alarm is on
    return found


def covered_corner(frames):
    spoilt = frames.copy()
    spoilt[:, :9, :9] = 10
    return spoilt


FAULTS = {
    "darker": lambda frames: frames // 4,
    "blurred": lambda frames: ndimage.gaussian_filter(frames, (0, 2, 2, 0)),
    "partly covered": covered_corner,
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_fault_starts_one_alarm_that_ends_with_it(detector, reason):
    stream = np.concatenate([GOOD[:50], FAULTS[reason](GOOD[50:110]), GOOD[110:150]])
    (start, alarm), (end, nothing) = events(detector, stream)
    assert (alarm.kind, alarm.reason, nothing) == ("camera", reason, None)
    assert 50 < start <= 60 and 110 < end <= 125
    assert 48 <= alarm.since_frame <= 52 and alarm.since_time == alarm.since_frame / 10


def test_more_outliers_start_an_alarm_of_their_own(detector, calibrated):
    stream = with_outliers(GOOD, 100, 250)
    (start, alarm), (end, _) = found = events(detector, stream)
    assert alarm.kind == "outliers" and 100 < start < 200 and end > 250
    assert events(Detector(calibrated), stream) == found


def test_clean_streams_raise_none_in_any_order(detector):
    assert events(detector, GOOD) == []
    assert events(detector, GOOD[np.argsort(LABELS, kind="stable")]) == []


def test_repetition_is_no_evidence(detector):
    outlier = GOOD[0, ..., ::-1]
    assert detector.detect(outlier).is_ood
    lingering = noisy(np.repeat(outlier[None], 500, axis=0))
    assert events(detector, np.concatenate([GOOD[:20], lingering])) == []
    # An odd background that comes back between the objects is one scene too.
    assert events(detector, [x for pair in zip(GOOD, lingering, strict=False) for x in pair]) == []


def test_a_covered_lens_and_a_frozen_one_alarm_without_new_scenes(detector):
    capped = noisy(np.full((40, 16, 16, 3), 6))
    (start, alarm), (end, _) = events(detector, np.concatenate([GOOD[:9], capped, GOOD[9:40]]))
    assert (alarm.kind, alarm.reason, alarm.since_frame) == ("camera", "blank", 9)
    assert start < 9 + 30 and end > 49
    (start, alarm), (end, _) = events(detector, [*GOOD[:9], *[GOOD[9]] * 320, GOOD[10]])
    assert (alarm.reason, alarm.since_frame, start, end) == ("frozen", 10, 309, 329)


def test_an_alarm_ends_on_an_idle_camera_too(detector):
    idle = noisy(np.repeat(GOOD[:1], 200, axis=0))
    (_, alarm), (end, _) = events(detector, np.concatenate([GOOD[1:12] // 4, idle]))
    assert alarm.reason == "darker" and end < 200


def test_a_slight_fault_starts_one_camera_alarm(detector):
    ((_, alarm),) = events(
        detector, np.concatenate([GOOD[:20], GOOD[20:300] * 0.45]).astype(np.uint8)
    )
    assert (alarm.kind, alarm.reason) == ("camera", "darker")


def test_a_worse_fault_replaces_an_alarm(detector):
    capped = noisy(np.full((20, 16, 16, 3), 6))
    found = events(detector, np.concatenate([FAULTS["blurred"](GOOD[:20]), capped]))
    assert [alarm and alarm.reason for _, alarm in found] == ["blurred", None, "blank"]


@pytest.mark.parametrize("suffix", [".onnx", ".ood.onnx"])
def test_a_sites_own_light_is_no_fault_after_a_reset(calibrated, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(reset, "_refuse_other_images", lambda *_: None)
    monkeypatch.setattr(reset, "_refuse_junk_among_them", lambda *_: None)
    path, site = calibrated.with_suffix(suffix), (GOOD * 0.45).astype(np.uint8)
    detector = Detector(path)
    assert events(detector, site[300:400]) != []
    detector.reset_threshold(site[:300])
    detector.save(tmp_path / "site.npz")
    assert events(Detector(path, tmp_path / "site.npz"), site[300:400]) == []


def test_monitors_share_a_detector_and_keep_their_memory_flat(detector):
    dark, sound = Monitor(detector), Monitor(detector)
    for frame in GOOD[:20]:
        alarms = dark.update(frame // 4).alarm, sound.update(frame).alarm
    assert alarms[0].reason == "darker" and alarms[1] is None
    judged = [detector.inspect(frame) for frame in with_outliers(GOOD[:200], 0, 200)]
    tracemalloc.start()
    sizes = []
    for _ in range(10):
        for inspection in judged:
            sound.add(inspection)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[2] < 2000


@pytest.mark.parametrize("every", [0, 0.05, float("nan"), float("inf")])
def test_a_rate_that_is_no_count_of_scenes_is_refused(detector, every):
    with pytest.raises(InputError, match="number of scenes"):
        Monitor(detector, every)


def test_an_older_calibration_says_to_recalibrate():
    with pytest.raises(InputError, match="recalibrate"):
        Monitor(Detector(ROOT / "tests/fixtures/v1/fused.ood.onnx"))


def test_the_command_prints_alarms(calibrated, detector, tmp_path, command):
    folder = save_folder(tmp_path / "f", np.concatenate([GOOD[:9], GOOD[9:20] // 4, GOOD[20:40]]))
    status, out, _ = command("runtime", calibrated, folder, "--monitor", "--format", "jsonl")
    start, end = map(json.loads, out.splitlines())
    assert (status, start["event"], end["event"], start["reason"]) == (0, "start", "end", "darker")
    assert start["image"].endswith(f"{start['frame']:04}.png") and start["since_frame"] == 9
    assert start["detector_id"] == detector.identity and start["clock"].endswith("+00:00")
    table = command("runtime", calibrated, folder, "--monitor")[1]
    assert "ALARM  camera: darker, since 0:00:09.00" in table and "clear" in table


def test_the_odds_of_a_clean_scene_have_a_mean_of_one():
    assert integrate.quad(outlier_odds, 0, 1)[0] == pytest.approx(1)


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=30))
def test_a_sum_is_the_best_run_that_ends_now(evidence):
    sums = Sums(1, bar=1000)
    for number, value in enumerate(evidence):
        sums.add(np.array([value]), Moment(number, 0.0))
    runs = [sum(evidence[start:]) for start in range(len(evidence) + 1)]
    assert sums.values[0] == pytest.approx(max(runs), abs=1e-9)
    if max(runs) > 1e-6:
        assert runs[sums.since(0).frame] == pytest.approx(max(runs))


@given(st.lists(st.integers(0, 5), max_size=40))
def test_a_scene_is_new_unless_it_is_among_the_last_in_view(stream):
    scenes, recent = RecentScenes(3), []
    for scene in stream:
        place = np.full(2, 2.0 * scene, np.float32)
        assert scenes.add(place, place) == (scene not in recent)
        recent = [scene, *(other for other in recent if other != scene)][:3]


def test_only_a_video_is_compared_with_the_drifted_copies(detector, monkeypatch):
    # Beside these scores, no frame of a video is unusual.
    settings = replace(detector.alarm_settings(), frame_scores=(1e9,) * 150)
    monkeypatch.setattr(detector, "alarm_settings", lambda: settings)
    stills = with_outliers(GOOD[:200], 0, 200)
    assert [alarm.kind for _, alarm in events(detector, stills)[:1]] == ["outliers"]
    assert events(detector, np.repeat(stills, 3, axis=0)) == []


def test_noise_that_breaks_the_classifier_gets_a_note_and_no_allowance(network, monkeypatch):
    def calibrated():
        result = calibrate(network, stripes(100, 1), keep_normalisation=True)
        noted = any("classifier's own answers: drift" in note for note in result.notes)
        return noted, len(Detector(result.standalone).alarm_settings().frame_scores)

    assert calibrated() == (False, 100)
    monkeypatch.setattr(camera, "drift", lambda pixels: pixels.transpose(1, 0, 2).copy())
    assert calibrated() == (True, 0)
