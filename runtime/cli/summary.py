"""Running totals over many verdicts."""

from collections import Counter
from dataclasses import dataclass, field

from runtime.cli.rows import printable
from runtime.thresholds.threshold import wilson_interval
from runtime.verdict import Verdict


@dataclass
class Summary:
    """Counts of the verdicts so far."""

    scored: int = 0
    flagged: int = 0
    errors: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    def add(self, result: Verdict | str) -> None:
        """Count a verdict, or the reason why an input could not be read."""
        if isinstance(result, str):
            self.errors += 1
            return
        self.scored += 1
        self.flagged += result.is_ood
        if result.is_ood:
            self.reasons[result.reason] += 1

    def describe(self, rate: float, seconds: float) -> str:
        """Return the lines of --summary. `seconds` is the time that all inputs took."""
        lines = [f"unreadable   {self.errors}"] if self.errors else []
        if self.scored:
            share = self.flagged / self.scored
            low, high = wilson_interval(share, self.scored)
            lines += [
                f"flagged      {self.flagged} of {self.scored}: {share:.1%} "
                f"(95% interval {low:.1%} to {high:.1%})",
                f"expected     {rate:.1%} of in-distribution images",
                *(
                    f"reason       {printable(reason)}: {count} ({count / self.flagged:.0%})"
                    for reason, count in self.reasons.most_common()
                ),
                f"time         {1000 * seconds / self.scored:.2f} ms an image, with decoding",
            ]
        return "\n".join(lines)
