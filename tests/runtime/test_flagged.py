"""--save-flagged keeps one image a scene, as it was."""

import pickle

import numpy as np
import pytest
from PIL import Image

from runtime import Detector, InputError
from tests.pictures import save_folder, stripes, textures
from tests.tools import ROOT

ODD = textures(12, 0)


def saved(folder):
    return sorted(path for path in folder.iterdir() if path.is_file())


def test_files_are_copied_once_a_scene_up_to_the_cap(calibrated, tmp_path, command):
    detector, kept = Detector(calibrated), tmp_path / "kept"
    good = [image for image in stripes(9, 2)[0] if not detector.detect(image).is_ood]
    noise = np.random.default_rng(0).integers(0, 2, (36, 16, 16, 3), np.uint8)
    folder = save_folder(tmp_path / "day", [*(np.repeat(ODD, 3, axis=0) ^ noise), *good])
    assert detector.detect_batch(ODD).is_ood.all()
    arguments = ("runtime", calibrated, folder, "--save-flagged", kept, "--most-saved", 8)
    status, _, err = command(*arguments)
    assert status == 0 and "Saved 8" in err and "4 more were left out" in err
    firsts = [(folder / f"{3 * scene:04}.png").read_bytes() for scene in range(12)]
    assert {path.read_bytes() for path in saved(kept)} == set(firsts[:8])

    # Sorting makes room, and what was sorted does not come back.
    (kept / "bad").mkdir()
    for path in saved(kept):
        path.rename(kept / "bad" / path.name)
    assert "Saved 4" in command(*arguments)[2]
    assert {path.read_bytes() for path in saved(kept)} == set(firsts[8:])


def test_a_cameras_frames_are_saved_whole_in_their_true_colours(calibrated, tmp_path):
    frames = ODD.repeat(2, axis=1).repeat(3, axis=2)
    detector = Detector(calibrated, channel_order="bgr", save_flagged=tmp_path / "kept")
    detector = pickle.loads(pickle.dumps(detector))
    reason = detector.detect(frames[0, ..., ::-1]).reason
    assert saved(tmp_path / "kept")[0].name.startswith(reason.replace(" ", "_"))
    flagged = detector.detect_batch(frames[:3, ..., ::-1]).is_ood
    found = {np.asarray(Image.open(path)).tobytes() for path in saved(tmp_path / "kept")}
    assert flagged.all() and found == {frame.tobytes() for frame in frames[:3]}


def test_a_scene_that_found_no_room_is_saved_later_and_never_scored_twice(calibrated, tmp_path):
    folder = save_folder(tmp_path / "day", ODD[:3])
    detector = Detector(calibrated, save_flagged=folder / "kept", most_saved=2)
    for _ in range(2):
        assert len(list(detector.scan(folder))) == 3
    saved(folder / "kept")[0].unlink()
    list(detector.scan(folder))
    assert (detector.flagged.saved, detector.flagged.left_out) == (3, 1)


def test_what_cannot_be_saved_is_refused(calibrated, tmp_path):
    with pytest.raises(InputError, match="is a file"):
        Detector(calibrated, save_flagged=calibrated)
    with pytest.raises(InputError, match="recalibrate"):
        Detector(ROOT / "tests/fixtures/v1/fused.ood.onnx", save_flagged=tmp_path / "kept")
    assert not (tmp_path / "kept").exists()
