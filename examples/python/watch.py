"""Watch a camera, and say when an alarm starts and when it ends.

pip install opencv-python-headless
python watch.py parts.ood.onnx 0            # the first camera
python watch.py parts.ood.onnx line.mp4
"""

import sys

import cv2

from runtime import Detector, Monitor

network, source = sys.argv[1:]
monitor = Monitor(Detector(network, channel_order="bgr"), false_alarm_every=10_000)
camera = cv2.VideoCapture(int(source) if source.isdecimal() else source)
if not camera.isOpened():
    sys.exit(f"error: Cannot open {source} as a camera or a video.")
while (frame := camera.read()[1]) is not None:
    seen = monitor.update(frame)
    if seen.ended:
        print(f"clear  {seen.ended.kind}: {seen.ended.reason}", flush=True)
    if alarm := seen.started:
        print(f"ALARM  {alarm.kind}: {alarm.reason}, since frame {alarm.since_frame}", flush=True)
