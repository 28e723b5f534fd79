"""What a Detector answers."""

from collections.abc import Iterator
from dataclasses import dataclass

from runtime.arrays import Array


@dataclass(frozen=True)
class Verdict:
    """One input's result.

    label, class_name, confidence: the classifier's prediction and its softmax probability.
    score: higher is more out-of-distribution.
    p_value: the share of in-distribution inputs expected to score at least as high.
    is_ood: whether p_value is at most the detector's false-alarm rate.
    member_p_values: each member's own p-value, for the `fused` scorer.
    reason: why it is flagged, in plain words such as "blurred". It is "" if it is accepted.
    """

    label: int
    class_name: str
    confidence: float
    score: float
    p_value: float
    is_ood: bool
    member_p_values: dict[str, float]
    reason: str


@dataclass(frozen=True)
class Verdicts:
    """A batch's results: Verdict's fields as arrays. Indexing or iterating gives Verdicts."""

    label: Array
    class_name: Array
    confidence: Array
    score: Array
    p_value: Array
    is_ood: Array
    member_p_values: dict[str, Array]
    reason: Array

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, row: int) -> Verdict:
        return Verdict(
            self.label.item(row),
            self.class_name.item(row),
            self.confidence.item(row),
            self.score.item(row),
            self.p_value.item(row),
            self.is_ood.item(row),
            {name: values.item(row) for name, values in self.member_p_values.items()},
            self.reason.item(row),
        )

    def __iter__(self) -> Iterator[Verdict]:
        return (self[row] for row in range(len(self)))


@dataclass(frozen=True)
class Inspection:
    """A verdict, with the prepared image and with the outputs that streams need, for one input."""

    verdict: Verdict
    pixels: Array
    outputs: dict[str, Array]
