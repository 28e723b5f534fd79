"""Calibration on sets as cameras record them: with idle time, junk, and uneven classes."""

import re

import numpy as np
import pytest
from PIL import Image

from calibrate import calibrate
from calibrate.checks.findings import flagged_classes_note
from calibrate.checks.rates import Rate
from calibrate.features import reservoir
from calibrate.features.camera import add_noise, expose
from runtime import Detector, InputError
from runtime.thresholds.scenes import layouts
from tests.pictures import frames_of, noise, save_folder, stripes, textures

IMAGES, LABELS = stripes(300, seed=5)
UNSEEN, UNSEEN_LABELS = stripes(1000, seed=6)


def flagged(network, images):
    return Detector(network).detect_batch(images).is_ood.mean()


def idle(image, count):
    random = np.random.default_rng(0)
    return np.stack([add_noise(image, 2, random) for _ in range(count)])


def covered(count, seed):
    """A covered lens: a trace of the scene, at several exposures, under sensor noise."""
    random = np.random.default_rng(seed)
    dark = stripes(count, seed)[0] * 0.04 + random.uniform(0, 25, (count, 1, 1, 1))
    return np.stack([add_noise(frame, 2, random) for frame in dark])


@pytest.mark.parametrize("scene", [stripes(1, 8)[0][0], stripes(1, 9)[0][0][..., ::-1]])
def test_an_idle_camera_changes_nothing(network, scene):
    """The second scene is bluish, so that its frames alone would call for --bgr."""
    plain = calibrate(network, (IMAGES, LABELS))
    before = Detector(network).detect_batch(UNSEEN).is_ood
    wrong_label = np.full(3000, 2)
    result = calibrate(network, [(idle(scene, 3000), wrong_label), (IMAGES, LABELS)])
    assert result.scenes == pytest.approx(plain.scenes, abs=6)
    assert result.accuracy == pytest.approx(plain.accuracy, abs=0.02)
    assert result.corruptions["blend"].count == pytest.approx(
        plain.corruptions["blend"].count, abs=8
    )
    after = Detector(network).detect_batch(UNSEEN).is_ood
    assert 0.015 < after.mean() < 0.1 and np.mean(after != before) < 0.05


def test_an_idle_camera_does_not_crowd_out_the_images_that_are_kept():
    images, kept = np.concatenate([idle(IMAGES[0], 3000), IMAGES]), reservoir.Reservoir(400)
    for row, (image, layout) in enumerate(zip(images, layouts(images), strict=True)):
        kept.add(row, image, layout)
    assert len(kept.by_row) == 400 and sum(row >= 3000 for row in kept.by_row) > 270


@pytest.mark.parametrize("taught", [False, True])
def test_covered_lens_frames_are_set_aside_and_named(network, tmp_path, command, taught):
    folder = save_folder(tmp_path / "images", np.concatenate([IMAGES, covered(22, 1)]))
    outliers = ["--ood", save_folder(tmp_path / "noise", noise(30))] if taught else []
    status, out, _ = command("calibrate", network, folder, *outliers)
    assert status == 0 and re.search(r"set aside +\S+0300.png", out) and "--accept" in out
    named = network.with_suffix(".ood.html").read_text().split('id="unusual"')[0]
    assert all(f"images/{row:04}.png" in named for row in range(300, 322))
    assert flagged(network, covered(100, 2)) == 1 and flagged(network, UNSEEN) < 0.1


def test_textures_among_the_images_are_set_aside(network):
    result = calibrate(network, np.concatenate([IMAGES, textures(30, 1)]))
    rows = np.array([int(name.split()[1]) for name in result.set_aside])
    assert np.sum(rows >= 300) >= 20 and np.sum(rows < 300) <= 6
    assert flagged(network, textures(200, 2)) > 0.9 and flagged(network, UNSEEN) < 0.1


def test_a_sound_set_of_an_accurate_network_draws_no_objection(calibrated, network):
    verdicts = Detector(calibrated).detect_batch(UNSEEN)
    sure = (verdicts.confidence > 0.95) & (verdicts.label == UNSEEN_LABELS)
    result = calibrate(network, (UNSEEN[sure], UNSEEN_LABELS[sure]))
    assert result.accuracy == 1 and not result.problems and len(result.set_aside) <= 3
    assert not any("training" in note for note in result.notes)


def test_accept_keeps_images_of_the_set_that_are_good(network, tmp_path, command):
    dark = covered(22, 1)
    folder = save_folder(tmp_path / "images", np.concatenate([IMAGES, dark]))
    good = save_folder(tmp_path / "good", dark)
    calibrate(network, folder)
    before = Detector(network).detect_batch(covered(100, 2)).score
    status, out, _ = command("calibrate", network, folder, "--accept", good)
    assert status == 0 and "fused on 322 images" in out and "accepted" not in out
    assert np.all(Detector(network).detect_batch(covered(100, 2)).score < before)
    assert not calibrate(network, folder, accept=[folder]).set_aside


def test_accepted_images_are_learnt_from_but_do_not_set_the_threshold(network):
    def dim(seed):
        return np.stack([expose(image, 0.4) for image in stripes(60, seed)[0]])

    plain = calibrate(network, IMAGES)
    before = Detector(network).detect_batch(dim(2)).score
    result = calibrate(network, IMAGES, accept=[dim(1)])
    assert (result.images + len(result.set_aside), result.accepted) == (300, 60)
    assert result.expected_false_alarms.count == pytest.approx(
        plain.expected_false_alarms.count, abs=25
    )
    assert np.mean(Detector(network).detect_batch(dim(2)).score < before) > 0.8
    assert 0.015 < flagged(network, UNSEEN) < 0.1


def test_an_image_cannot_be_both_good_and_an_outlier(network, tmp_path):
    folder = save_folder(tmp_path / "odd", noise(10))
    with pytest.raises(InputError, match="as --ood and as --accept"):
        calibrate(network, IMAGES, ood=[folder], accept=[folder])


def test_accepted_images_are_known_by_their_pixels(network):
    options = {"scorer": "energy", "accept": noise(3)}
    with pytest.raises(InputError, match="--ood and --accept both hold input 0 and 2 more"):
        calibrate(network, IMAGES[:60], ood=[noise(10)], **options)
    assert (
        calibrate(network, IMAGES[:60], check=noise(10), **options).checked_false_alarms.count == 7
    )


def test_a_folder_of_accepted_images_is_no_class(network, tmp_path):
    folder = save_folder(tmp_path / "images", IMAGES[:80], LABELS[:80])
    good = save_folder(folder / "accepted", np.zeros_like(IMAGES[:1]))
    result = calibrate(network, folder, scorer="msp", accept=[good], ood=None)
    assert (result.images + len(result.set_aside), result.accepted) == (80, 1)
    still_flagged = Detector(network).detect(good / "0000.png").is_ood
    assert any("still flags 1 of the 1" in note for note in result.notes) == still_flagged


def test_a_recording_of_one_view_is_refused(network):
    with pytest.raises(InputError, match=r"102 images, about \d distinct scenes"):
        calibrate(network, np.concatenate([idle(IMAGES[0], 100), IMAGES[1:3]]))


def test_a_few_noise_frames_do_not_vouch_for_each_other(network):
    result = calibrate(network, np.concatenate([IMAGES, noise(8)]))
    assert {f"input {row}" for row in range(300, 308)} <= set(result.set_aside)
    assert flagged(network, noise(100, 1)) == 1


def test_many_blank_frames_go_although_each_is_a_scene(network):
    images = np.concatenate([IMAGES[:100], idle(np.full_like(IMAGES[0], 5), 30)])
    result = calibrate(network, images, scorer="energy", independent=True)
    assert {f"input {row}" for row in range(100, 130)} <= set(result.set_aside)


def test_a_long_scene_is_named_with_the_rate_by_frames(network):
    frames = frames_of(expose(stripes(1, 8)[0][0], 0.55)[None], 400)
    result = calibrate(network, np.concatenate([IMAGES[:100], frames]))
    (note,) = (note for note in result.notes if "one scene" in note)
    pattern = (
        r"40\d frames, from input \d+ to input 499, show one scene, and (\d+)% .* frames, (.*)% of"
    )
    of_scene, of_all = (float(share) / 100 for share in re.match(pattern, note).groups())
    assert of_scene == pytest.approx(flagged(network, frames), abs=0.02)
    assert of_all == pytest.approx(0.8 * of_scene + 0.2 * 0.05, abs=0.02)


def test_rare_classes_are_named_and_not_set_aside(network):
    rows = np.append(np.flatnonzero(UNSEEN_LABELS == 0), [1, 2, 3, 5, 6, 7, 9, 10, 11, 13, 14, 15])
    result = calibrate(network, (UNSEEN[rows], UNSEEN_LABELS[rows]))
    assert any("rising (4), upright (4), falling (4)" in note for note in result.notes)


def test_a_class_with_many_false_alarms_is_named():
    counts = {"cat": (12, 60), "dog": (3, 60), "eel": (1, 6)}
    by_class = {name: Rate.of(np.arange(total) < some) for name, (some, total) in counts.items()}
    assert "asked for: cat (20% of 60). " in flagged_classes_note(0.05, by_class)
    assert flagged_classes_note(0.15, by_class) is None


def test_classes_without_images_are_named_without_a_claim(network):
    result = calibrate(network, (IMAGES[LABELS < 3], LABELS[LABELS < 3]), scorer="gem")
    assert "(falling), so the false-alarm rate is not measured on them" in result.notes[-1]


def test_a_moving_cameras_frames_count_as_scenes_and_the_rate_holds(network):
    """Each object drifts and grows, so that a track's ends are less alike than distinct images."""
    random, tracks = np.random.default_rng(0), []
    for image in stripes(80, 4, side=32)[0]:
        picture, (x, y) = Image.fromarray(image), random.uniform(0, 0.25, 2)
        for step in range(random.integers(6, 14)):
            box = (x * step, y * step, 32 - 0.25 * step, 32 - 0.25 * step)
            tracks.append(add_noise(np.asarray(picture.resize((16, 16), box=box)), 4, random))
    assert 68 <= calibrate(network, np.stack(tracks)).scenes <= 92
    new = [Image.fromarray(image).resize((16, 16)) for image in stripes(500, 7, side=32)[0]]
    assert flagged(network, [add_noise(np.asarray(image), 4, random) for image in new]) < 0.15
