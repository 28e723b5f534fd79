import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from runtime import Detector
from tests.pictures import noise, save_folder, stripes
from tests.tools import ROOT, need

WATCH = ROOT / "examples/python/watch.py"


def test_the_video_loop(calibrated, tmp_path):
    need(find_spec("cv2"), "OpenCV")
    import cv2

    good = stripes(60, 2)[0]
    video = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 30, (16, 16))
    for frame in np.concatenate([good[:20], good[20:40] * 0, good[40:]]):
        video.write(np.ascontiguousarray(frame[..., ::-1]))
    video.release()
    printed = subprocess.check_output([sys.executable, WATCH, calibrated, tmp_path / "v.avi"])
    assert printed.splitlines() == [
        b"ALARM  camera: blank, since frame 20",
        b"clear  camera: blank",
    ]


def test_ray_gives_pythons_verdicts(calibrated, tmp_path):
    need(find_spec("ray"), "Ray")
    import pyarrow.parquet

    folder = save_folder(tmp_path / "archive", [*stripes(20, 2)[0], *noise(4)])
    expected = Detector(calibrated).detect_batch(sorted(folder.iterdir()))
    (folder / "damaged.png").write_bytes(b"x")
    arguments = [ROOT / "examples/ray/score_archive.py", calibrated, folder, tmp_path / "out"]
    # Ray stays on loopback. Without this file it asks cloud metadata services where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    local = {"HOME": str(tmp_path), "RAY_ADDRESS": "local", "RAY_USAGE_STATS_ENABLED": "0"}
    local["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    subprocess.run([sys.executable, *arguments], check=True, env=os.environ | local, timeout=300)
    rows = pyarrow.parquet.read_table(tmp_path / "out").sort_by("path").to_pydict()
    assert rows["p_value"][:-1] == pytest.approx(expected.p_value, abs=2 / 401)
    assert [bool(error) for error in rows["error"]] == [False] * 24 + [True]
