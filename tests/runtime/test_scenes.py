import numpy as np
import pytest

from runtime.engine.network import Network
from runtime.thresholds.scenes import group_scenes, layouts
from tests.pictures import frames_of, stripes


@pytest.mark.parametrize(("scenes", "frames"), [(26, 10), (4, 50), (200, 1)])
def test_frames_of_a_scene_share_a_group(calibrated, scenes, frames):
    images = frames_of(stripes(scenes, 3)[0], frames)
    groups = group_scenes(Network(calibrated).features(images), layouts(images))
    assert (np.ptp(groups.reshape(scenes, frames), axis=1) == 0).all()
    assert 0.9 * scenes <= len(set(groups)) <= scenes


def test_copies_of_one_image_are_one_scene(calibrated):
    images = np.repeat(stripes(1, 3)[0], 50, axis=0)
    assert set(group_scenes(Network(calibrated).features(images), layouts(images))) == {0}
