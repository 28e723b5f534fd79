"""A small task for the tests: stripes, whose direction is the class."""

import numpy as np
from PIL import Image

SIDE = 16
CLASSES = ["across", "rising", "upright", "falling"]


def stripes(count, seed, side=SIDE):
    """Reddish stripes on random blotches, so that images differ and channel order matters."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 4
    angle = (labels + random.normal(0, 0.2, count))[:, None, None] * np.pi / 4
    y, x = np.mgrid[:side, :side] * SIDE / side
    frequency, phase = random.uniform([0.9, 0], [1.9, 7], (count, 2)).T[:, :, None, None]
    wave = np.sin((y * np.cos(angle) + x * np.sin(angle)) * frequency + phase)
    colour = random.uniform([40, 5, -10], [70, 30, 5], (count, 3))[:, None, None]
    pixels = blotches(count, seed, side) * 0.6 + 50 + wave[..., None] * colour
    return np.clip(pixels + random.normal(0, 4, pixels.shape), 0, 255).astype(np.uint8), labels


def blotches(count, seed, side=SIDE):
    coarse = np.random.default_rng(seed + 1000).integers(0, 256, (count, 4, 4, 3), np.uint8)
    return np.stack([np.asarray(Image.fromarray(c).resize((side, side))) for c in coarse])


def noise(count, seed=0, side=SIDE):
    return np.random.default_rng(seed).integers(0, 256, (count, side, side, 3), np.uint8)


def textures(count, seed):
    """Noise of any grain, between any two colours, so that no two are alike."""
    random, made = np.random.default_rng(seed), []
    for side in random.integers(2, 17, (count, 2)):
        colours = random.integers(0, 2, (2, 3)) * 200 + random.integers(0, 56, (2, 3))
        pattern = colours[random.integers(0, 2, side)].astype(np.uint8)
        made.append(np.asarray(Image.fromarray(pattern).resize((16, 16), Image.Resampling.NEAREST)))
    return np.stack(made)


def with_outliers(images, start, stop):
    """A stream in which every fourth image from `start` to `stop` has its colours swapped."""
    stream = images.copy()
    stream[start:stop:4] = images[start:stop:4, ..., ::-1]
    return stream


def frames_of(images, each, seed=0):
    """Near-duplicates: small changes of exposure, and sensor noise."""
    random, frames = np.random.default_rng(seed), np.repeat(images, each, axis=0)
    exposed = frames * random.uniform(0.93, 1.07, (len(frames), 1, 1, 1))
    return np.clip(exposed + random.normal(0, 2, frames.shape), 0, 255).astype(np.uint8)


def save_folder(folder, images, labels=None, names=CLASSES):
    for index, image in enumerate(images):
        parent = folder if labels is None else folder / names[labels[index]]
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{index:04}.png")
    return folder
