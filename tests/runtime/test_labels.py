"""How DATA's labels are matched to the network's outputs."""

import numpy as np
import pytest

from runtime.inputs.labels import match_labels

NUMBERS = [str(number) for number in range(12)]


def matched(folders, outputs, classes, each=20):
    """Nine in ten images are predicted as their folder's output. None scatters them."""
    random, predicted = np.random.default_rng(0), []
    for output in outputs:
        anywhere = random.integers(len(classes), size=each)
        predicted += list(
            anywhere if output is None else np.where(np.arange(each) % 10, output, anywhere)
        )
    return match_labels(np.repeat(folders, each).tolist(), np.array(predicted), list(classes))


@pytest.mark.parametrize(
    ("folders", "classes", "outputs", "noted"),
    [
        (NUMBERS, NUMBERS, list(range(12)), False),
        (NUMBERS, NUMBERS, [sorted(NUMBERS).index(name) for name in NUMBERS], True),
        (["3", "7"], NUMBERS, [3, 7], False),
        ([0, 1, 2], "abc", [0, 1, 2], False),
        (["ant", "bee", "cow"], NUMBERS[:3], [0, 1, 2], False),
        (["ant", "bee", "other"], NUMBERS[:3], [0, 1, 2], False),
        (["Cow", "tea_cup"], ["cow", "bee", "tea cup"], [0, 2], False),
        (["ant", "bee", "cow"], NUMBERS[:3], [2, 0, 1], True),
        (["ant", "bee"], NUMBERS, [9, 4], True),
    ],
    ids=[
        *("as numbers", "as text", "some", "numbers of named classes", "sorted"),
        *("a class called other", "named", "other order", "some, unnamed"),
    ],
)
def test_labels_follow_the_networks_outputs(folders, classes, outputs, noted):
    result = matched(folders, outputs, classes)
    np.testing.assert_array_equal(result.labels, np.repeat(outputs, 20))
    assert (bool(result.notes), result.problem) == (noted, None)


def test_classes_in_another_order_are_refused_with_the_order_that_fits():
    problem = matched(["daisy", "rose", "tulip"], [0, 1, 2], ["rose", "tulip", "daisy"]).problem
    assert "in the order daisy, rose, tulip" in problem


def test_one_swap_among_many_classes_is_refused():
    names, outputs = [f"n{number:03}" for number in range(100)], list(range(100))
    outputs[7], outputs[8] = 8, 7
    assert "n007 as output 8, n008 as output 7" in matched(names, outputs, names).problem


def test_weak_classes_among_many_are_no_strangers():
    folders, classes = [f"n{number:02}" for number in range(96)], list(map(str, range(100)))
    outputs = [None if number % 10 == 0 else number for number in range(96)]
    assert matched(folders, outputs, classes, each=10).problem is None


def test_an_unnamed_folder_that_the_network_seldom_agrees_with_is_named():
    assert "metal as class 0" in matched(["metal", *"pqrs"], [None, 1, 2, 3, 4], "01234").notes[0]


def test_a_weak_class_or_network_is_no_swap():
    assert matched(list("abcde"), [0, 1, 2, 3, 3], "abcde").problem is None
    assert matched(list("abcde"), [0, 1, None, None, None], "abcde", each=60).problem is None


@pytest.mark.parametrize(
    ("folders", "outputs", "classes", "stranger"),
    [
        ("bcdez", [1, 2, 3, 4, 0], "abcde", "z"),
        ([*"abc", "unknown"], [0, 1, 2, None], "abc", "unknown"),
        ([*"012", "extra"], [0, 1, 2, 1], NUMBERS[:3], "extra"),
        ([*"abc", "unknown"], [0, 1, 2, 1], NUMBERS[:3], "unknown"),
        ([*"abcd", "scraps"], [0, 1, 2, 3, None], NUMBERS[:4], "scraps"),
        ([*"abc", "unknown"], [0, 1, 2, None], NUMBERS[:4], "unknown"),
        (["good", "unknown_objects"], [None, None], NUMBERS[:4], "unknown_objects"),
        (["good", "OOD"], [None, None], NUMBERS[:4], "OOD"),
    ],
)
def test_a_folder_that_is_no_class_is_refused_by_name(folders, outputs, classes, stranger):
    assert f"fits `{stranger}`;" in matched(list(folders), outputs, classes).problem


@pytest.mark.parametrize("labels", [[1, 2, 3, 4], [1, 2, 3, 0]])
def test_shifted_labels_are_refused_with_their_true_agreement(labels):
    result = match_labels(labels * 20, np.tile(range(4), 20), NUMBERS[:4])
    assert "Only 0.0% of the labels agree" in result.problem and "1 -> 0" in result.problem


def test_folders_from_1_match_in_order_with_their_true_agreement():
    result = match_labels(list("1234") * 20, np.tile(range(4), 20), NUMBERS[:4])
    assert result.problem is None and "only 0.0%" in result.notes[0]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("label", [int, "day{}".format])
def test_labels_at_chance_are_refused(classes, label):
    random, given = np.random.default_rng(0), [label(i % classes) for i in range(120)]
    for _ in range(20):
        result = match_labels(given, random.integers(classes, size=120), NUMBERS[:classes])
        assert "% of the labels agree" in result.problem and "--ignore-labels" in result.problem


@pytest.mark.parametrize(
    ("folders", "outputs"),
    [
        (["monday", "tuesday"], [None, None]),
        (["20260101", "20260102"], [None, None]),
        ([f"clip{i}" for i in range(12)], [0, 1, 2] * 4),
    ],
)
def test_folders_that_are_plainly_not_classes_are_named_and_ignored(folders, outputs):
    result = matched(folders, outputs, NUMBERS[:3])
    assert (result.labels == -1).all() and result.problem is None
    assert folders[0] in result.notes[0] and "ignored" in result.notes[0]
