"""Tell, frame by frame, whether a scene is new.

runtime.thresholds.scenes groups a whole set at once, which a stream cannot wait for.
"""

import numpy as np

from runtime.arrays import Array


class RecentScenes:
    """The first frames of the `capacity` scenes that were last in view.

    Comparing with a scene's first frame, and not with the frame before, lets a slow change add up.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._firsts: Array | None = None
        self._last_seen = np.zeros(capacity, np.int64)
        self._frames = self._scenes = 0

    def add(self, signature: Array, cells: Array) -> bool:
        """Return whether this frame starts a new scene, which is then remembered."""
        place = self._place_of(signature, cells)
        is_new = place is None
        if place is None:
            frame, place = np.concatenate([signature, cells]), int(self._last_seen.argmin())
            if self._firsts is None:
                self._firsts = np.full((self._capacity, len(frame)), np.inf, np.float32)
            # A frame with NaN would match nothing, and hide every other.
            self._firsts[place] = np.where(np.isnan(frame), np.inf, frame)
        self._frames += 1
        self._scenes += is_new
        self._last_seen[place] = self._frames
        return is_new

    @property
    def linger(self) -> bool:
        """Whether the scenes so far have had two frames each or more, as a video's do."""
        return self._frames >= 2 * self._scenes

    def holds(self, signature: Array, cells: Array) -> bool:
        """Return whether this frame shows one of the scenes."""
        return self._place_of(signature, cells) is not None

    def _place_of(self, signature: Array, cells: Array) -> int | None:
        if self._firsts is None:
            return None
        squares = np.square(self._firsts - np.concatenate([signature, cells]))
        distances = np.add.reduceat(squares, [0, len(signature)], axis=1).min(axis=1)
        nearest = int(distances.argmin())
        return nearest if distances[nearest] < 1 else None
