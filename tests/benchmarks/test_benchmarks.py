"""The benchmarks measure the right things. How fast anything is, is their business."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.__main__ import BENCHMARKS
from benchmarks.baselines.multi_pass import (
    ODIN_EPSILONS,
    MultiLayerMahalanobis,
    in_batches,
    odin,
    search_odin,
)
from benchmarks.charts import plot_latency
from benchmarks.detection.metrics import measure
from benchmarks.streams.k_of_n import Setting, allowed_settings
from benchmarks.train import as_floats
from export.preprocessing.presets import CIFAR
from tests.pictures import blotches, noise, stripes


@pytest.fixture(scope="module")
def study(module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    torch.save(module.state_dict(), folder / "net.pt")
    images, labels = stripes(400, 1)
    np.savez(folder / "in.npz", images=images, labels=labels)
    np.savez(folder / "plain.npz", images=blotches(100, 2))
    np.savez(folder / "static.npz", images=noise(100))
    data = ["--inliers", folder / "in.npz", "--ood", folder / "plain.npz", folder / "static.npz"]
    return [folder / "net.pt", "--size", 16, *data, "--calibration-size", 100, "--draws", 2]


@pytest.fixture
def tables(command, tmp_path):
    def run(*arguments):
        status, _, error = command("benchmarks", *arguments, "--json", tmp_path / "out.json")
        assert status == 0, error
        return list(json.loads((tmp_path / "out.json").read_text()).values())

    return run


def test_metrics_take_inliers_as_the_positive_class():
    metrics = measure(np.arange(100), np.array([50.5, 93.5, 94.5, 200]))
    assert metrics["FPR95"] == 50
    assert metrics["AUROC"] == pytest.approx((51 + 94 + 95 + 100) / 4)
    assert metrics["AUPR-in"] > 95 > metrics["AUPR-out"]


def test_accuracy(study, tables, tmp_path):
    means = tables("accuracy", *study, "--plot", tmp_path / "sizes.png")[0]
    assert sum(name.startswith("pytorch-ood") for name in means) == 14
    for ours, theirs in (("energy", "energy"), ("msp", "MSP")):
        assert means[ours] == pytest.approx(means[f"pytorch-ood {theirs}"], abs=0.1)
    assert means["fused"]["AUROC"] > 95
    assert Image.open(tmp_path / "sizes.png").width > 500


def test_precision_has_a_row_for_each_network(study, tables, tmp_path):
    images, labels = stripes(100, 4)
    np.savez(tmp_path / "test.npz", images=images, labels=labels)
    model_and_data, test = study[:-4], ["--test", tmp_path / "test.npz"]
    (rows,) = tables("precision", *model_and_data, *test, "--precision", "fp16")
    assert list(rows) == ["fp32, cpu", "fp16, cpu"]
    for row in rows.values():
        assert row["accuracy"] > 90 and row["AUROC, static"] > 99 and row["false alarms at 5"] < 15


def test_near_and_far_outliers_are_reported_apart(module, tables, tmp_path):
    torch.save(module.state_dict(), tmp_path / "net.pt")
    sets = {"own": stripes(100, 1)[0], "test": stripes(150, 2)[0], "static": noise(30)}
    sets |= {"alike": stripes(300, 3)[0], "more": noise(20, 1), "most": noise(20, 2)}
    for name, images in sets.items():
        np.savez(tmp_path / f"{name}.npz", images=images)
    own, test, static, alike, more, most = (tmp_path / f"{name}.npz" for name in sets)
    data = ["--inliers", own, "--test", test, "--near", alike, "--ood", static]
    options = ["--size", "16x16", "--resize", "stretch", "--interpolation", "bicubic"]
    options += ["--ood-together", more, most, "--draws", 1, "--odin-images", 0]
    options += ["--save-members", tmp_path / "stripes_net.npz"]
    means, *_, by_set, against = tables("accuracy", tmp_path / "net.pt", *data, *options)
    fused = means["fused"]
    assert list(by_set["fused"]) == ["mean", "alike", "static", "together"]
    assert fused["near FPR95"] > 80 and fused["far FPR95"] < 5
    assert fused["misses"] == (fused["near FPR95"] + fused["far FPR95"]) / 2
    peers = [row["misses"] for name, row in means.items() if name.startswith("pytorch-ood")]
    assert next(iter(against.values()))["ratio"] == fused["misses"] / min(peers)

    shutil.copy(tmp_path / "stripes_net.npz", tmp_path / "other_net.npz")
    (left_out,) = tables("leave-out", *tmp_path.glob("*_net.npz"))
    assert left_out["mean"]["ratio"] == pytest.approx(fused["misses"] / min(peers), abs=0.15)


def test_streams_reasons_and_teaching(module, tables, tmp_path):
    torch.save(module.state_dict(), tmp_path / "net.pt")
    sets = {"inliers": stripes(120, 1)[0], "test": stripes(200, 2)[0], "ood": noise(20)}
    sets["near"] = stripes(60, 3)[0][..., ::-1]
    options = [tmp_path / "net.pt", "--size", 16, "--draws", 1, "--cache", tmp_path]
    for name, images in sets.items():
        np.savez(tmp_path / f"{name}.npz", images=images)
        options += [f"--{name}", tmp_path / f"{name}.npz"]
    more = ["--every", 1000, "--objects", 40, "--streams", 3, "--plot", tmp_path / "s.png"]
    clean, delays = tables("streams", *options, *more)
    assert clean["images"]["objects"] == 600 and clean["idle for ten minutes"]["alarms"] == 0
    assert delays["video: defocus"]["Monitor"] <= 10 and delays["video: defocus"]["k of n"] <= 10
    assert delays["images: one in five unknown"]["right kind, %"] > 50
    (reasons,) = tables("reasons", *options)
    assert reasons["blank"]["blank"] > 85 and reasons["near"]["blank"] == 0
    (taught,) = tables("teaching", *options, "--examples", 10)
    assert taught["10 examples"]["near FPR95"] <= taught["0 examples"]["near FPR95"]
    assert taught["after one round"]["far FPR95"] == 0


def test_k_of_n_keeps_to_its_false_alarms():
    clean = list(np.linspace(0.0005, 0.9995, 1000)[:, None])
    settings = {(s.rate, s.n): s.k for s in allowed_settings(clean, 1000)}
    # Two flags in a row come once in 400 frames at a rate of 0.05, and once in 2,500 at 0.02.
    assert settings[0.02, 2] == 2 and (0.05, 2) not in settings
    assert (
        Setting(0.05, 2, 3).delay([np.array([0.5, 0.01]), np.array([0.5]), np.array([0.01])]) == 3
    )


def test_ablations(study, tables):
    cdr = tables("cdr-paper", *study)[0]
    assert cdr["KDE"] != cdr["KDE, no temperatures"] and cdr["KDE"]["static"] > 90
    assert (
        tables("bn-paper", *study, "--crops", "static", "--multi-pass-images", 0)[0]["bn-logistic"][
            "static"
        ]
        == 100
    )
    assert list(tables("layers", *study, "--counts", 3)[0]) == [
        "all 9",
        "3 evenly spread",
        "3 deepest",
    ]
    rates = tables("false-alarms", *study, "--splits", 3, "--scenes", 50)[0]
    assert len(rates) == 2 and all(1 < row["mean"] < 12 for row in rates.values())


def test_multi_pass_baselines(module):
    images, labels = stripes(200, 1)
    normal, odd = (
        as_floats(torch.from_numpy(x), CIFAR.mean, CIFAR.std) for x in (images, blotches(50, 2))
    )
    found = search_odin(module, CIFAR.std, normal[:50], odd)
    assert found["eps"] in ODIN_EPSILONS
    # ODIN by its definition: a step towards the predicted class, then the tempered softmax.
    x, eps, temperature = normal[:20].clone().requires_grad_(), 0.002, 10
    logits = module(x) / temperature
    loss = torch.nn.functional.cross_entropy(logits, logits.argmax(1))
    step = torch.autograd.grad(loss, x)[0].sign() / torch.tensor(CIFAR.std)[:, None, None]
    expected = -(module(x - eps * step) / temperature).softmax(1).amax(1).detach()
    got = in_batches(odin(module, CIFAR.std, eps=eps, temperature=temperature), normal[:20])
    np.testing.assert_allclose(got, expected, atol=1e-4)
    lee = MultiLayerMahalanobis(module, CIFAR.std, normal[50:], labels[50:])
    inliers, outliers = in_batches(lee, normal[:50]), in_batches(lee, odd)
    assert inliers.shape == (50, 3) and measure(inliers.sum(1), outliers.sum(1))["AUROC"] > 90


def test_latency_lists_every_side(study, tables, tmp_path):
    rows = tables(
        "latency", *study[:3], "--bn-layers", 3, "--seconds", 0, "--plot", tmp_path / "t.png"
    )[0]
    assert list(rows) == [
        *("bare classifier", "Detector", "Detector, standalone", "Detector, 3 layers"),
        *("Detector, 3 layers, standalone", "pytorch-ood energy", "pytorch-ood ODIN"),
        "multi-layer Mahalanobis",
    ]
    assert Path(tmp_path / "t.png").exists()


def test_the_chart_keeps_a_method_that_the_first_model_lacks(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    ratios = {"a": {"bare": 1, "ODIN": 9}, "b": {"bare": 1, "int8": 0.5, "ODIN": 4}}
    plot_latency(tmp_path / "t.png", ratios, "")
    widths = [[bar.get_width() for bar in axes.patches] for axes in figures[0].axes]
    assert widths == [[1, 0, 9], [1, 0.5, 4]]


def test_video_lists_every_side(calibrated, study, tables):
    options = ["--frames", 2, "--updates", 100, "--seconds", 0]
    calls, scoring, memory = tables(
        "video", calibrated.with_suffix(".ood.onnx"), study[4], *options
    )
    assert (len(calls), len(memory), scoring["scan"]["share that scan reaches"]) == (2, 2, 1)


def test_the_demo_accepts_known_digits_and_flags_the_rest(tables, tmp_path):
    flagged = {
        name: row["flagged, %"] for name, row in tables("demo", "-o", tmp_path / "demo")[0].items()
    }
    assert (
        flagged["known digits"] < 12
        and flagged["unseen digits"] > 70
        and flagged["photo patches"] > 98
    )


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_benchmark_has_options_that_parse(name, command, capsys):
    with pytest.raises(SystemExit) as stopped:
        command("benchmarks", name, "--help")
    assert stopped.value.code == 0 and "usage:" in capsys.readouterr().out
