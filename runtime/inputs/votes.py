"""What a network's predictions say about a reading of the labels, which gives each a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runtime.arrays import Array

CLEAR_MAJORITY = 0.6
# Cohen's kappa must reach one of these, and this many of its standard errors.
_STATED_KAPPA, _GUESSED_KAPPA, _LEAST_ERRORS = 0.1, 0.3, 2.5
# One label alone says nothing of how often a class is predicted by chance.
_CHANCE_OF_ONE_LABEL = 0.25
# A reading may trail the best order of the classes by this much.
_MARGIN = 0.05
# With this many images, nearly all of them predicted as one class, a label belongs to that class.
_ENOUGH_IMAGES, _NEARLY_ALL = 8, 0.75
# A label's images are scattered if no class takes this share of what is usual for the others.
_SCATTERED = 0.6
_FEW_CLASSES = 20


@dataclass(frozen=True)
class Votes:
    """`counts` [labels, classes] says how many images of each label are predicted as each class."""

    names: list[str]
    classes: list[str]
    counts: Array

    @cached_property
    def favourites(self) -> list[int]:
        """Each label's most predicted class."""
        return list(self.counts.argmax(axis=1).tolist())

    def has_classes(self, reading: Sequence[int]) -> bool:
        return all(0 <= number < len(self.classes) for number in reading)

    def share(self, row: int, number: int) -> float:
        return float(self.counts[row, number] / self.counts[row].sum())

    def agreement(self, reading: Sequence[int]) -> float:
        """The share of images that are predicted as the class that `reading` gives them."""
        pairs = [(row, number) for row, number in enumerate(reading) if self.has_classes([number])]
        return float(sum(self.counts[pair] for pair in pairs) / self.counts.sum())

    def bears_out(self, reading: Sequence[int], stated: bool = False) -> bool:
        """Whether `reading` beats chance, and no other order of the classes is clearly better.

        A reading that the labels state needs less support than one that is guessed.
        """
        best = self.agreement(self.best_order() or reading)
        # That order is picked on these very images, so it wins by chance in small folders.
        margin = _MARGIN + len(self.names) / self.counts.sum() * (1 - best)
        if self.agreement(reading) < best - margin or self._has_swaps(reading):
            return False
        return self._beats_chance(reading, _STATED_KAPPA if stated else _GUESSED_KAPPA)

    def best_order(self) -> list[int] | None:
        """A class of its own for each label, if the predictions clearly show one."""
        if not 1 < len(self.names) <= len(self.classes):
            return None
        order, left = [0] * len(self.names), self.counts.astype(float)
        for row in np.argsort(-self.counts.max(axis=1), kind="stable"):
            order[row] = int(left[row].argmax())
            left[:, order[row]] = -1
        clear = self.agreement(order) >= CLEAR_MAJORITY and self._beats_chance(order)
        return order if clear else None

    def strangers(self) -> list[int]:
        """Among labels that are mostly classes, the rows of those that are not.

        Their images scatter over the classes, or land on one that another label fits better.
        """
        purity = self.counts.max(axis=1) / self.counts.sum(axis=1)
        usual = float(np.median(purity))
        # Among many classes some are always weak, so only a surplus of labels shows a stranger.
        telling = len(self.names) > len(self.classes) or len(self.classes) <= _FEW_CLASSES
        if not (telling and usual >= CLEAR_MAJORITY and self._beats_chance(self.favourites)):
            return []
        taken, found = set(), []
        for row in np.argsort(-purity, kind="stable").tolist():
            if self.favourites[row] not in taken and purity[row] >= _SCATTERED * usual:
                taken.add(self.favourites[row])
            elif self.counts[row].sum() >= _ENOUGH_IMAGES:
                found.append(row)
        mostly_classes = len(taken) > max(1, len(self.names) - len(taken))
        return sorted(found) if mostly_classes else []

    def weak_rows(self, reading: Sequence[int]) -> list[int]:
        """The rows whose images agree with `reading` far less often than the others' do."""
        shares = np.array([self.share(row, number) for row, number in enumerate(reading)])
        enough = self.counts.sum(axis=1) >= _ENOUGH_IMAGES
        return list(np.flatnonzero(enough & (shares < _SCATTERED * np.median(shares))).tolist())

    def _beats_chance(self, reading: Sequence[int], least: float = _GUESSED_KAPPA) -> bool:
        """Folders such as cam1 and cam2 agree with two classes half the time."""
        shares = self.counts / self.counts.sum()
        chance = _CHANCE_OF_ONE_LABEL
        if len(self.names) > 1:
            chance = float(shares.sum(axis=1) @ shares.sum(axis=0)[list(reading)])
        kappa = max(least, _LEAST_ERRORS / np.sqrt(self.counts.sum()))
        return bool(self.agreement(reading) - chance > (1 - chance) * kappa)

    def _has_swaps(self, reading: Sequence[int]) -> bool:
        """Whether some labels belong to classes that `reading` gives to no label that fits them.

        A weak class that the network mistakes for a strong one is no swap.
        """
        displaced = [
            row
            for row, favourite in enumerate(self.favourites)
            if favourite != reading[row]
            and self.counts[row].sum() >= _ENOUGH_IMAGES
            and self.share(row, favourite) >= _NEARLY_ALL
        ]
        held = {
            number
            for row, number in enumerate(reading)
            if row not in displaced and self.counts[row, number] > 0
        }
        return any(self.favourites[row] not in held for row in displaced)
