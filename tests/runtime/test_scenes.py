import numpy as np
import pytest

from runtime.engine.network import Network
from runtime.features import Features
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


def test_independent_inputs_share_a_scene_only_with_their_copies(calibrated):
    images = np.tile(frames_of(stripes(3, 3)[0], 10), (2, 1, 1, 1))
    groups = group_scenes(Network(calibrated).features(images), layouts(images), independent=True)
    assert groups.tolist() == [*range(30), *range(30)]


def test_separate_samples_stay_apart_when_sorted_into_classes(calibrated):
    images, labels = stripes(300, 3)
    images = images[np.argsort(labels, kind="stable")]
    assert len(set(group_scenes(Network(calibrated).features(images), layouts(images)))) > 270


def test_a_blank_idle_view_is_one_scene(calibrated):
    blank = np.random.default_rng(0).normal(90, 2, (1000, 16, 16, 3)).astype(np.uint8)
    images = np.concatenate([stripes(100, 3)[0], blank])
    groups = group_scenes(Network(calibrated).features(images), layouts(images))
    assert len(set(groups[100:])) == 1 and len(set(groups)) > 90


def test_a_few_long_vectors_do_not_make_the_others_look_alike():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(4, 32))[np.arange(104) % 4] + random.normal(size=(104, 32))
    vectors[100:] *= 50
    features = Features(logits=vectors[:, :4], latent=vectors.astype(np.float32))
    assert len(set(group_scenes(features, np.empty((104, 0))))) > 98
