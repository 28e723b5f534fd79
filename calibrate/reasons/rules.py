"""Put the rules in order: faults of the picture, the user's outliers, and then the members."""

from collections.abc import Mapping, Sequence

import numpy as np

from calibrate.features.fit_set import FitSet
from calibrate.methods import METHODS
from calibrate.methods.crossfit import Fitted
from calibrate.reasons.examples import fit_examples
from calibrate.reasons.picture_rules import Rule, picture_rules
from runtime.arrays import Array
from runtime.picture import PICTURE
from runtime.reasons import Reasons

_TEXTURE, _CLASS = "unfamiliar texture", "unlike any known class"
# The reason is texture if the first of these members have smaller p-values than the second.
_SEE_TEXTURE = ("corruption", "early-distance", "early-neighbours")
_SEE_CLASS = (
    "class-angle",
    "deep-class",
    "deep-distance",
    "logit-angle",
    "margin",
    "companion-class",
    "companion-distance",
)


def fit_reasons(fit_set: FitSet, fitted: Fitted, outlier_names: Mapping[str, str]) -> Reasons:
    """`outlier_names` gives the name of each kind of `fit_set.outliers`."""
    one_each = np.eye(len(outlier_names))
    groups = (
        picture_rules(fit_set) if PICTURE in fit_set.features else [],
        [
            Rule(f"like your outliers {name}", weights, 0)
            for name, weights in zip(outlier_names.values(), one_each, strict=True)
        ],
        _member_rules(fitted.scorer.member_names),
    )
    otherwise = _TEXTURE if METHODS[fitted.name].needs_batch_norm else _CLASS
    rules = [Rule(otherwise, np.empty(0), 1), *(rule for group in groups for rule in group)]
    starts = 1 + np.cumsum([0, *map(len, groups)])
    on_picture, on_examples, on_members = (
        _weights(group, int(start), len(rules))
        for group, start in zip(groups, starts, strict=False)
    )
    return Reasons(
        texts=tuple(rule.text for rule in rules),
        on_picture=on_picture,
        on_examples=on_examples,
        on_members=on_members,
        bars=np.array([rule.bar for rule in rules], np.float32),
        examples=fit_examples(fit_set, list(outlier_names)) if outlier_names else None,
    )


def _member_rules(names: Sequence[str]) -> list[Rule]:
    texture, meaning = np.isin(names, _SEE_TEXTURE), np.isin(names, _SEE_CLASS)
    if not (texture.any() and meaning.any()):
        return []
    return [Rule(_TEXTURE, meaning / meaning.sum() - texture / texture.sum(), 0)]


def _weights(group: list[Rule], start: int, rule_count: int) -> Array | None:
    """The group's weights as [its evidence, all rules], with zeros for the other groups' rules."""
    if not group:
        return None
    matrix = np.zeros((len(group[0].weights), rule_count), np.float32)
    matrix[:, start : start + len(group)] = np.transpose([rule.weights for rule in group])
    return matrix
