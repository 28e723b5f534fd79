"""Raise an alarm when k of a camera's last n frames are out of distribution.

    pip install opencv-python-headless
    python watch.py densenet.ood.onnx 0            # the first camera
    python watch.py densenet.ood.onnx line.mp4

Single frames make poor alarms: 5% of 30 frames a second is 90 flags a minute.
"""

import argparse
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from runtime import Detector, InputError


def changes(flags: Iterable[bool], k: int, n: int) -> Iterator[tuple[int, bool]]:
    """(frame number, whether the alarm is on), each time that changes."""
    recent: deque[bool] = deque(maxlen=n)
    alarm = False
    for number, flag in enumerate(flags):
        recent.append(flag)
        # It clears at half the count that raised it, so that it does not flicker.
        wanted = sum(recent) > k // 2 if alarm else sum(recent) >= k
        if wanted != alarm:
            alarm = wanted
            yield number, alarm


def frames(source: str) -> Iterator[Any]:
    import cv2

    capture = cv2.VideoCapture(int(source) if source.isdecimal() else source)
    if not capture.isOpened():
        raise InputError(f"Cannot open {source} as a camera or a video.")
    try:
        while (result := capture.read())[0]:
            yield result[1]
    finally:
        capture.release()


def main() -> None:
    parser = argparse.ArgumentParser(description="Alarm on k of n out-of-distribution frames.")
    parser.add_argument("network")
    parser.add_argument("source", help="a camera's number or a video file")
    parser.add_argument("-k", type=int, default=20)
    parser.add_argument("-n", type=int, default=30)
    args = parser.parse_args()
    if not 1 <= args.k <= args.n:
        parser.error("k must be between 1 and n")
    try:
        detector = Detector(args.network, channel_order="bgr")
        flags = (detector.detect(frame).is_ood for frame in frames(args.source))
        for number, alarm in changes(flags, args.k, args.n):
            print(f"frame {number}: {'ALARM' if alarm else 'clear'}", flush=True)
    except InputError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
