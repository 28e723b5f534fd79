"""What a Monitor answers."""

from dataclasses import dataclass

from runtime.verdict import Verdict


@dataclass(frozen=True)
class Alarm:
    """Something that has been wrong for a while.

    kind: "camera" if the pictures as a whole have changed, or "outliers" if unfamiliar things have
        become more frequent.
    reason: in plain words, such as "darker" or "partly covered".
    since_frame, since_time: where the evidence for it began. Frames count from 0.
    """

    kind: str
    reason: str
    since_frame: int
    since_time: float


@dataclass(frozen=True)
class Seen:
    """One frame's result.

    alarm: the alarm that is on. It is one object from its first frame to its last.
    started, ended: the alarm that this frame switched on, and the one that it switched off.
    new_scene: whether the frame counted as evidence, or only repeated a recent scene.
    """

    verdict: Verdict
    alarm: Alarm | None
    started: Alarm | None
    ended: Alarm | None
    new_scene: bool
