"""What oodgate does to the process and the machine around it."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch

from export import export
from runtime import Detector
from runtime.engine.backend import Device
from runtime.engine.network import Network
from runtime.system import cores
from tests.pictures import save_folder, stripes
from tests.tools import ROOT, in_new_home

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and /proc")


def python(*arguments, **options):
    """The finished process. One that hangs is ended, with its children."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )
    try:
        out, _ = process.communicate(timeout=90)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return SimpleNamespace(status=process.returncode, out=out)


def test_the_commands_leave_no_telemetry(module, tmp_path):
    torch.save(module.state_dict(), tmp_path / "net.pt")
    images, environment = save_folder(tmp_path / "images", stripes(60, 1)[0]), in_new_home(tmp_path)
    for arguments in (
        ("export", tmp_path / "net.pt", "--size", 16),
        ("calibrate", tmp_path / "net.onnx", images),
        ("runtime", tmp_path / "net.onnx", images),
        ("benchmarks", "latency", "--help"),
    ):
        assert python("-m", *arguments, env=environment).status == 0
    left = [str(path.relative_to(tmp_path)) for path in (tmp_path / "home").rglob("*")]
    assert [name for name in left if "matplotlib" not in name and name.count("/") > 1] == []


def test_a_users_own_choice_of_telemetry_stays(tmp_path):
    code = "import os, runtime; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    environment = in_new_home(tmp_path) | {"ORT_DISABLE_TELEMETRY": "0"}
    assert python("-c", code, env=environment).out == "0\n"


FORKS = """
import multiprocessing, os, sys, numpy, runtime

def reopen():
    global detector
    detector = runtime.Detector(sys.argv[1], threads=2)

def score(_):
    return round(detector.detect(numpy.zeros((16, 16, 3), "u1")).score, 2)

reopen()
scores = {score(0)}
for initialiser in (reopen, None):
    with multiprocessing.get_context("fork").Pool(2, initialiser) as pool:
        scores.update(pool.map(score, range(4)))
if not (child := os.fork()):
    sys.exit(7)
print(len(scores), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_fork_may_use_reopen_or_drop_a_detector(calibrated, tmp_path):
    assert python("-c", FORKS, calibrated, env=in_new_home(tmp_path)).out == "1 7\n"


def test_threads_stay_within_the_allowed_cores(calibrated):
    code = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import onnxruntime, runtime
before = len(os.listdir("/proc/self/task"))
detector = runtime.Detector(sys.argv[1])
print(len(os.listdir("/proc/self/task")) - before)
"""
    assert python("-c", code, calibrated).out == "0\n"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("1:cpu:/x", {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, groups, files, expected):
    for name, text in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "_quotas", cores._quotas.__wrapped__)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert cores.cores() == expected


def test_termination_while_writing_leaves_nothing(calibrated, tmp_path):
    code = """
import os, signal, sys, runtime
os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)
runtime.Detector(sys.argv[1]).save(sys.argv[2])
"""
    assert python("-c", code, calibrated, tmp_path / "site.npz").status == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("target", "tf32"), [("x86", 0), ("cuda", 1)])
@pytest.mark.parametrize("given", [{}, {"device_id": 1}])
def test_cuda_is_set_up_alike_when_named_as_a_provider(
    module, tmp_path, monkeypatch, capsys, recwarn, target, tf32, given
):
    """On the CPU, with onnxruntime made to believe that it has CUDA."""
    path, cuda, asked = tmp_path / "n.onnx", "CUDAExecutionProvider", []
    export(module, path, size=16, target=target)

    class Pretender(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, **more):
            asked.extend(providers)
            super().__init__(model, options, providers=["CPUExecutionProvider"], **more)

        def get_providers(self):
            return [cuda]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Pretender)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [cuda])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("preloaded"))
    capsys.readouterr()
    Network(path, Device(providers=[(cuda, given) if given else cuda]))
    assert any("--target cuda" in str(w.message) for w in recwarn) == (target != "cuda")
    assert asked[0][1].items() >= ({"use_tf32": tf32, "enable_cuda_graph": 0} | given).items()
    assert tuple(capsys.readouterr()) == ("", "preloaded\n")


def test_a_fork_of_a_gpu_process_fails_at_once_with_the_remedy(calibrated, monkeypatch):
    detector = Detector(calibrated)
    session = detector._network.backend
    monkeypatch.setattr(session, "on_host", False)
    session.leave_to_parent()
    with pytest.raises(ValueError, match="spawn"):
        detector.detect(np.zeros((16, 16, 3), np.uint8))
    with pytest.raises(ValueError, match="spawn"):
        Detector(calibrated, device="cuda")
