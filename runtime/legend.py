"""Turn the arrays that `Calibration.judge` or a standalone file gives into verdicts."""

from collections.abc import Sequence

import numpy as np

from runtime.arrays import Array
from runtime.reasons import UNEXPLAINED
from runtime.streams.watch import STREAM_OUTPUTS
from runtime.verdict import Inspection, Verdict, Verdicts


class Legend:
    """The names behind those arrays' numbers and columns."""

    def __init__(
        self, classes: Sequence[str], members: Sequence[str], reasons: Sequence[str]
    ) -> None:
        self._classes, self._members = np.array(classes, object), list(members)
        self._reasons = np.array(reasons, object)

    def verdicts(self, judged: dict[str, Array], rate: float) -> Verdicts:
        """Return every row's verdict, at this false-alarm rate."""
        label, p_value = judged["label"], judged["p_value"]
        why = {name: judged["member_p_values"][:, i] for i, name in enumerate(self._members)}
        is_ood, names = p_value <= rate, self._classes.take(label)
        reason = np.where(is_ood, self._reasons_if_flagged(judged), "")
        return Verdicts(
            label, names, judged["confidence"], judged["score"], p_value, is_ood, why, reason
        )

    def inspection(
        self, judged: dict[str, Array], row: int, rate: float, pixels: Array
    ) -> Inspection:
        """Return one row's verdict, with the outputs that streams need."""
        # Going through Verdicts would add 2% to a small network's time.
        label, p_value = judged["label"].item(row), judged["p_value"][row : row + 1]
        why = judged["member_p_values"][row].tolist() if self._members else []
        is_ood = (p_value <= rate).item()
        verdict = Verdict(
            label,
            self._classes[label],
            judged["confidence"].item(row),
            judged["score"].item(row),
            p_value.item(),
            is_ood,
            dict(zip(self._members, why, strict=True)),
            self._reasons_if_flagged(judged)[row] if is_ood else "",
        )
        outputs = {name: judged[name][row] for name in STREAM_OUTPUTS if name in judged}
        return Inspection(verdict, pixels, outputs)

    def _reasons_if_flagged(self, judged: dict[str, Array]) -> Array:
        if "reason" not in judged:
            return np.full(len(judged["label"]), UNEXPLAINED, object)
        return self._reasons.take(judged["reason"])
