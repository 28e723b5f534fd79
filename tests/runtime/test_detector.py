import io
import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from runtime import Detector, InputError
from runtime.engine.cuda_graphs import ReplayRunner, can_replay
from tests.pictures import CLASSES, noise, stripes
from tests.tools import ROOT

IMAGES, LABELS = stripes(600, seed=2)


@pytest.fixture(params=[".onnx", ".ood.onnx"])
def detector(calibrated, request):
    return Detector(calibrated.with_suffix(request.param))


def test_it_accepts_inliers_and_flags_outliers(detector):
    verdicts = detector.detect_batch(IMAGES)
    assert np.mean(verdicts.label == LABELS) > 0.85
    assert verdicts.class_name.tolist() == [CLASSES[label] for label in verdicts.label]
    assert 0.02 < verdicts.is_ood.mean() < 0.09
    np.testing.assert_array_equal(verdicts.is_ood, verdicts.p_value.astype(float) <= 0.05)
    detector.false_alarm_rate = 0.01
    blanks = [np.full((16, 16, 3), level, np.uint8) for level in (0, 128, 255, (0, 90, 200))]
    assert detector.detect_batch([*blanks, *noise(20)]).is_ood.all()


def test_every_kind_of_source_gives_one_verdict(detector, calibrated, tmp_path):
    image, file = stripes(1, 0, side=40)[0][0], tmp_path / "a.png"
    Image.fromarray(image).save(file)
    verdict = detector.detect(image)
    assert list(map(type, astuple(verdict))) == [int, str, float, float, float, bool, dict, str]
    for source in (file, str(file), file.read_bytes(), Image.open(io.BytesIO(file.read_bytes()))):
        assert detector.detect(source) == verdict
    bgr = Detector(calibrated, channel_order="bgr")
    assert bgr.detect(image[..., ::-1]) == bgr.detect(file) != bgr.detect(image)


def test_scores_do_not_depend_on_batch_order_or_thread(detector):
    alone = np.array([detector.detect(image).score for image in IMAGES[:40]])
    batches = [np.random.default_rng(size).integers(40, size=size) for size in range(1, 60)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda rows: detector.detect_batch(IMAGES[rows]).score, batches)
    for rows, scores in zip(batches, results, strict=True):
        np.testing.assert_allclose(scores, alone[rows], atol=1e-3)


def test_an_empty_batch_gives_empty_arrays(detector):
    for nothing in ([], IMAGES[:0]):
        verdicts = detector.detect_batch(nothing)
        assert (verdicts.score.shape, verdicts.is_ood.dtype, list(verdicts)) == ((0,), bool, [])


def test_one_image_is_not_taken_for_a_batch(detector):
    for single in (IMAGES[0], "a.png"):
        with pytest.raises(InputError, match="detect"):
            detector.detect_batch(single)


def test_members_say_why(detector):
    why = detector.detect(noise(1)[0]).member_p_values
    assert why["corruption"] < 0.001
    for p_values in detector.detect_batch(stripes(3000, 12)[0]).member_p_values.values():
        assert 0.2 < np.mean(p_values < 0.3) < 0.4


def test_a_pickle_needs_no_files(calibrated, tmp_path):
    folder = shutil.copytree(calibrated.parent, tmp_path / "copy")
    detector = Detector(folder / "net.onnx", false_alarm_rate=0.2)
    pickled = pickle.dumps(detector)
    shutil.rmtree(folder)
    assert list(pickle.loads(pickled).detect_batch(IMAGES[:9])) == list(
        detector.detect_batch(IMAGES[:9])
    )


def test_a_rate_that_the_calibration_cannot_support_is_refused(detector):
    with pytest.raises(InputError, match="at least 2000"):
        detector.false_alarm_rate = 0.001
    with pytest.raises(InputError, match="between 0 and 1"):
        detector.false_alarm_rate = 5


def test_other_networks_and_newer_versions_are_refused(calibrated, network, tmp_path):
    calibration = calibrated.with_suffix(".ood.npz")
    with pytest.raises(InputError, match="python -m calibrate"):
        Detector(network)
    arrays = dict(np.load(calibration, allow_pickle=False))
    arrays["header"] = json.dumps(json.loads(arrays["header"].item()) | {"format_version": 99})
    np.savez(tmp_path / "newer.npz", **arrays)
    with pytest.raises(InputError, match="format version 99"):
        Detector(network, tmp_path / "newer.npz")
    model = onnx.load(network)
    for key, value, cause in (
        ("architecture", "x", "another network"),
        ("format_version", "99", "version 99"),
    ):
        next(e for e in model.metadata_props if e.key == f"ood.{key}").value = value
        onnx.save(model, network)
        with pytest.raises(InputError, match=cause):
            Detector(network, calibration)


@pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="has CUDA"
)
def test_a_missing_provider_is_an_error(calibrated):
    with pytest.raises(InputError, match=r"CUDAExecutionProvider.*oodgate\[gpu\]"):
        Detector(calibrated, device="cuda")
    with pytest.raises(InputError, match="MadeUpProvider"):
        Detector(calibrated, providers=["MadeUpProvider", "CPUExecutionProvider"])


def test_bound_buffers_are_safe_across_batch_sizes_and_threads(calibrated):
    """The CUDA path's binding and padding, on the CPU."""
    session = onnxruntime.InferenceSession(calibrated, providers=["CPUExecutionProvider"])
    runner, batches = (
        ReplayRunner(session, "cpu", 0),
        [IMAGES[i : i + i % 9 + 1] for i in range(40)],
    )
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(runner.run, batches))
    for batch, outputs in zip(batches, results, strict=True):
        for got, expected in zip(outputs, session.run(None, {"image": batch}), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-4)


def test_cuda_graphs_wait_for_the_onnxruntime_that_replays_them_safely():
    assert [can_replay(v) for v in ("1.9.0", "1.29.1", "1.30.0", "2.0.0")] == [0, 0, 1, 1]


def test_it_imports_nothing_heavy(calibrated):
    code = (
        "import sys, numpy, runtime, runtime.__main__;"
        "runtime.Detector(sys.argv[1]).detect(numpy.zeros((9, 9, 3), 'u1'));"
        "print(sorted({'torch', 'onnx', 'scipy', 'sklearn', 'onnxruntime'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, calibrated]) == b"['onnxruntime']\n"


@pytest.mark.parametrize(("name", "absent"), [("export", "onnx_ir"), ("calibrate", "scipy")])
@pytest.mark.parametrize(("also_absent", "extra"), [("nothing", "tools"), ("onnxruntime", "all")])
def test_a_missing_extra_gives_the_pip_command(name, absent, also_absent, extra):
    """`all` would install onnxruntime over an onnxruntime-gpu that is there."""
    code = (
        f"import sys, runpy; sys.modules['{absent}'] = sys.modules['{also_absent}'] = None;"
        f"runpy.run_module('{name}', run_name='__main__')"
    )
    arguments = ["a", "b"][: 1 + (name == "calibrate")]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f'pip install "oodgate[{extra}]"' in done.stderr


def test_calibration_never_imports_torch(network):
    code = (
        "import sys, calibrate; from tests.pictures import noise, stripes;"
        "calibrate.calibrate(sys.argv[1], stripes(60, 1), ood=[noise(9)], frame_size=(20, 20));"
        "print(sorted({'torch', 'timm', 'onnx'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, network], cwd=ROOT) == b"['onnx']\n"
