"""The wheel is whole, and scores with the extra `cpu` alone. .ci/environments installs it."""

import subprocess
import sys

import numpy as np

from calibrate import calibrate
from tests.pictures import SIDE, noise, save_folder, stripes
from tests.test_formats import assert_same, verdicts
from tests.tools import ROOT, edge_python


def test_the_wheel_holds_every_file_of_the_packages():
    code = "import importlib.metadata as m; print(*m.files('oodgate'))"
    # -I keeps the checkout off the import path.
    installed = subprocess.check_output([edge_python(), "-I", "-c", code], text=True).split()
    own = {
        path.relative_to(ROOT).as_posix()
        for package in ("runtime", "export", "calibrate", "benchmarks")
        for path in (ROOT / package).rglob("*.*")
        if "__pycache__" not in path.parts
    }
    assert "calibrate/report/report.html" in own and own <= set(installed)


def test_the_edge_install_gives_the_same_verdicts(network, tmp_path):
    edge, side = edge_python(), 2 * SIDE
    standalone = calibrate(network, stripes(200, 1, side), frame_size=(side, side)).standalone
    frames = np.concatenate([stripes(12, 2, side)[0], noise(4, side=side)])
    folder = save_folder(tmp_path / "frames", frames)
    for path in (network, standalone):
        expected = verdicts(sys.executable, path, folder)
        flagged = [row["is_ood"] for row in expected]
        assert sum(flagged[:12]) <= 3 and all(flagged[12:])
        assert_same(verdicts(edge, path, folder), expected)
