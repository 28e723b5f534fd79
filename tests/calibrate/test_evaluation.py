"""--check and --check-ood, the loop's second calibration, reasons, and the report."""

import json
import shutil

import numpy as np
import pytest
from scipy import ndimage, stats

from calibrate import calibrate, evaluate
from calibrate.features.set_names import short_names
from runtime import Detector, InputError
from tests.browser import PHONE, chromium, fits_the_width
from tests.pictures import CLASSES, noise, save_folder, stripes

TEST, LABELS = stripes(300, 3)


def swapped(count, seed, order):
    """Stripes in other colours: outliers that no fault of the picture explains."""
    return np.ascontiguousarray(stripes(count, seed)[0][..., order])


BLUE, GREY = [2, 1, 0], [1, 1, 1]


@pytest.fixture(scope="module")
def second_round(calibrated, tmp_path_factory):
    """The folder and the result of a calibration that replaced an earlier one."""
    folder = tmp_path_factory.mktemp("second")
    for suffix in (".onnx", ".ood.npz"):
        shutil.copy(calibrated.with_suffix(suffix), folder)
    piles = [
        save_folder(folder / day / "bad/images", swapped(20, 4, order))
        for day, order in (("day1", BLUE), ("day2", GREY))
    ]
    hostile = save_folder(folder / "<b>more", [*swapped(20, 4, BLUE)[:5], *swapped(40, 5, BLUE)])
    result = calibrate(
        folder / "net.onnx",
        stripes(200, 1),
        ood=piles,
        accept=[stripes(3, 9)[0]],
        check=(TEST, LABELS),
        check_ood=[hostile, stripes(100, 6)[0]],
        json=folder / "figures.json",
        keep_normalisation=True,
    )
    return folder, result


def test_the_figures_are_those_of_the_detector_and_of_max_softmax(calibrated):
    outliers = stripes(200, 8)[0][:, ::-1] // 2
    found = evaluate(calibrated, check=(TEST, LABELS), check_ood=[outliers], independent=True)
    assert [row.rate for row in found.rates][-5:] == [0.01, 0.02, 0.05, 0.1, 0.2]
    good, bad = map(Detector(calibrated).detect_batch, (TEST, outliers))
    for row in found.rates:
        flagged, caught = good.p_value <= row.rate, row.detector.caught["set 1"]
        assert (
            row.detector.false_alarms.share == row.max_softmax.false_alarms.share == flagged.mean()
        )
        interval = stats.binomtest(int(np.sum(bad.p_value <= row.rate)), 200).proportion_ci(
            method="wilson"
        )
        assert (caught.low, caught.high) == pytest.approx(interval, abs=1e-4)
        assert row.detector.accuracy.share == np.mean((good.label == LABELS)[~flagged])
        least_accepted = np.sort(good.confidence)[flagged.sum()]
        assert row.max_softmax.caught["set 1"].share == np.mean(bad.confidence < least_accepted)
        sure = good.confidence >= least_accepted
        assert row.max_softmax.accuracy.share == np.mean((good.label == LABELS)[sure])
    by_class = {name: good.is_ood[n == LABELS].mean() for n, name in enumerate(CLASSES)}
    assert {name: rate.share for name, rate in found.by_class.items()} == by_class


def test_checking_teaches_nothing(network):
    options = {"scorer": "cdr-kde", "keep_normalisation": True}
    plain = calibrate(network, stripes(60, 1), **options).calibration.read_bytes()
    checked = calibrate(network, stripes(60, 1), check=TEST, check_ood=[noise(9)], **options)
    assert checked.calibration.read_bytes() == plain


def test_images_that_were_learnt_from_cannot_test(second_round, command):
    folder, result = second_round
    assert result.evaluation.chosen.detector.caught["<b>more"].count == 40
    assert any("5 of the 45 images of --check-ood" in note for note in result.notes)
    with pytest.raises(InputError, match="learnt from every image of --check "):
        evaluate(folder / "net.onnx", check=stripes(200, 1))
    status, out, _ = command("calibrate", folder / "net.onnx", "--check-ood", folder / "<b>more")
    assert status == 0 and "caught <b>more, of 40" in out and "Add --check" in out


def test_the_json_and_what_changed(second_round, calibrated):
    folder, result = second_round
    rows = json.loads((folder / "figures.json").read_text())["rates"]
    assert [row["rate"] for row in rows] == [row.rate for row in result.evaluation.rates]
    assert rows[-1]["detector"]["false_alarms"]["count"] == 300
    changes = {change.name: change for change in result.changes}
    assert [name for name, change in changes.items() if change.learnt_from] == [
        *("--ood day1/bad/images", "--ood day2/bad/images", "--accept")
    ]
    before, now = (
        Detector(p).detect_batch(TEST).is_ood.sum() for p in (calibrated, result.standalone)
    )
    assert (changes["--check"].before, changes["--check"].now) == (before, now)


def test_a_round_that_forgets_an_earlier_one_says_so(second_round, tmp_path):
    for name in ("net.onnx", "net.ood.npz"):
        shutil.copy(second_round[0] / name, tmp_path)
    result = calibrate(tmp_path / "net.onnx", stripes(60, 1), scorer="msp", keep_normalisation=True)
    assert any("learnt from 43 images" in note for note in result.notes)


@pytest.fixture(scope="module")
def well_taught(calibrated, tmp_path_factory):
    """Three calibrations, since how far a set's name reaches depends on the draw of examples."""
    folders = [tmp_path_factory.mktemp("taught") for _ in range(3)]
    for draw, folder in enumerate(folders):
        piles = [
            save_folder(folder / day / "bad/images", swapped(48, seed + 10 * draw, order))
            for day, seed, order in (("day1", 4, BLUE), ("day2", 5, GREY))
        ]
        network = shutil.copy(calibrated, folder)
        calibrate(network, stripes(200, 1), ood=piles, keep_normalisation=True)
    return folders


@pytest.mark.parametrize("name", ["net.onnx", "net.ood.onnx"])
@pytest.mark.parametrize(("day", "order"), [("day1", BLUE), ("day2", GREY)])
def test_outliers_get_the_name_of_their_set(well_taught, name, day, order):
    images, reasons = swapped(200, 7, order), []
    for folder in well_taught:
        detector = Detector(folder / name)
        verdicts = detector.detect_batch(images)
        reasons.extend(verdicts.reason[verdicts.is_ood])
        assert verdicts[3].reason == detector.detect(images[3]).reason
    assert np.mean(np.array(reasons) == f"like your outliers {day}/bad/images") > 0.7


@pytest.mark.parametrize("name", ["net.onnx", "net.ood.onnx"])
def test_reasons(second_round, name):
    detector, some = Detector(second_round[0] / name), TEST[:40]
    grain = np.random.default_rng(0).normal(0, 40, some.shape)
    for reason, images in {
        "blurred": ndimage.uniform_filter(some, (0, 7, 7, 0)),
        "dark": some // 5,
        "blank": some * 0 + np.arange(0, 240, 6, np.uint8)[:, None, None, None],
        "noisy": np.clip(some + grain, 0, 255).astype(np.uint8),
    }.items():
        verdicts = detector.detect_batch(images)
        assert np.mean(verdicts.reason[verdicts.is_ood] == reason) > 0.7, reason
        assert verdicts[3].reason == detector.detect(images[3]).reason
    good = detector.detect_batch(TEST)
    assert np.array_equal(good.reason != "", good.is_ood)


def test_piles_as_sorting_leaves_them(network, tmp_path):
    images, empty = stripes(80, 1)[0], tmp_path / "good"
    empty.mkdir()
    options = {"ood": [np.concatenate([images[:5], noise(9)])], "accept": [empty]}
    result = calibrate(network, images, keep_normalisation=True, **options)
    assert result.images + len(result.set_aside) == 75 and "5 images of" in result.notes[0]


def test_sets_get_short_distinct_names():
    sets = ["a/x/scratches", "day1/bad/images", "day2/bad/images", "b/photos", TEST, "c", "c"]
    assert short_names(sets) == [
        *("scratches", "day1/bad/images", "day2/bad/images", "b/photos", "set 5", "c 6", "c 7")
    ]


def test_the_report_on_a_phone_and_on_paper(second_round):
    folder, result = second_round
    with chromium() as browser:
        page = browser.new_page(viewport=PHONE)
        page.goto(result.report.as_uri())
        headline = page.locator(".verdict").inner_text()
        assert "Do not ship" in headline and "cannot tell set 2 from good images" in headline
        share = round(100 * result.checked_false_alarms.share)
        assert f"About {share} in 100 good images will be flagged" in headline
        assert "python -m runtime net.ood.onnx" in headline and "energy" not in headline
        assert all(name in headline for name in ("<b>more (likely", "day1/bad/images", "day2/bad"))
        assert str(folder) not in "".join(page.locator("table, h3").all_inner_texts())
        page.get_by_role("link", name="the most unusual images").click()
        assert page.locator("#unusual").bounding_box()["y"] == pytest.approx(0, abs=2)
        assert page.locator(".pair").first.locator("img").count() == 2

        # An A4 page is 703 pixels wide inside its margins.
        for medium, width in (("screen", PHONE["width"]), ("print", 703)):
            page.emulate_media(media=medium)
            page.set_viewport_size({"width": width, "height": 844})
            assert fits_the_width(page)
            measures = page.evaluate(MEASURES)
            assert measures["chartScale"] > 0.9 and measures["label"] > 100
            assert measures["font"] >= 12 and measures["tablesWithoutHeading"] == 0
            assert measures["colours"] == "exact" and measures["pair"] == "avoid"


MEASURES = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const least = (selector, measure) => Math.min(...all(selector).map(measure));
  return {
    chartScale: least(".chart", (chart) => chart.clientWidth / chart.naturalWidth),
    label: least("td.name", (cell) => cell.clientWidth),
    font: least("td, th, small, figcaption", (part) => parseFloat(getComputedStyle(part).fontSize)),
    tablesWithoutHeading: all("table").filter((table) => !table.tHead).length,
    colours: getComputedStyle(all(".bar span")[0]).printColorAdjust,
    pair: getComputedStyle(all(".pair")[0]).breakInside,
  };
}"""
