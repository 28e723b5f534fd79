"""How the default's recipe does on a domain that played no part in choosing its weights.

It reads the files that `accuracy --save-members` writes, and takes a file's name up to its first
underscore as its domain. For each domain, every weight starts equal and is searched on the other
domains alone. The members, and the rules that blend the mixes, stay as they are.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import cast

import numpy as np

from benchmarks.detection.study import Study
from benchmarks.table import Table
from calibrate.methods.crossfit import fit_and_hold_out
from calibrate.methods.fused import fuse, mix_for
from calibrate.methods.members.member import FAR_TAIL, Share
from runtime.arrays import Array
from runtime.errors import InputError
from runtime.features import join
from runtime.scorers.fused import Members
from runtime.scorers.ops import NUMPY

_TERMS = (Share(normal=1), Share(tail=1), Share(tail=1, start=FAR_TAIL))
_START, _WEIGHTS, _PASSES = 0.3, (0, 0.1, 0.3, 0.6, 1, 1.5), 2
# A weight moves only if the mean ratio falls by this much.
_LEAST_GAIN = 0.002


@dataclass(frozen=True)
class _Draw:
    """Inliers and then outliers. `terms` is [mixes * members * terms, inputs]."""

    terms: Array
    inliers: int
    # What missing each outlier adds to the ratio.
    costs: Array

    def ratio(self, scores: Array) -> float:
        cutoff = np.quantile(scores[: self.inliers], 0.95, method="inverted_cdf")
        return float(self.costs @ (scores[self.inliers :] <= cutoff))


def save_members(study: Study, peer_misses: float, path: Path) -> None:
    """Write each draw's p-values by member, with its blend of mixes and the cost of each miss."""
    costs = []
    for name, features in study.outliers.items():
        alike = [other for other in study.outliers if (other in study.near) == (name in study.near)]
        share = (0.5 if study.near else 1) / len(alike) / len(features)
        costs.append(np.full(len(features), 100 * share / peer_misses))
    p_values, mixes = [], []
    for draw in study.draws():
        scorers, held_out = fit_and_hold_out(draw.fit_set, ["fused"])
        fitted_on = (held_out["fused"], draw.fit_set, draw.fit_set.counted_rows)
        members = cast(Members, scorers["fused"])
        fused, _ = fuse(members, *fitted_on)
        mixes.append(mix_for(members, *fitted_on))
        everything = join([draw.test.features, *study.outliers.values()])
        p_values.append(fused.explain(NUMPY, everything)["member_p_values"])
    with path.open("wb") as file:
        np.savez(file, p_values=p_values, mixes=mixes, costs=np.concatenate(costs))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("files", type=Path, nargs="+", metavar="DOMAIN_MODEL.npz")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    settings = {path.stem: _read(path) for path in args.files}
    domain_of = {name: name.partition("_")[0] for name in settings}
    if len(set(domain_of.values())) < 2:
        raise InputError("Give the files of two domains or more, named DOMAIN_MODEL.npz.")
    rows = {}
    for domain in dict.fromkeys(domain_of.values()):
        others = [draw for name in settings if domain_of[name] != domain for draw in settings[name]]
        weights = _search(others)
        for name in (name for name in settings if domain_of[name] == domain):
            ratios = [draw.ratio(weights @ draw.terms) for draw in settings[name]]
            rows[name] = {"ratio": float(np.mean(ratios))}
    rows["mean"] = {"ratio": float(np.mean([row["ratio"] for row in rows.values()]))}
    yield Table("Misses against the best peer, with weights from the other domains", rows, digits=2)


def _read(path: Path) -> list[_Draw]:
    with np.load(path) as saved:
        p_values, mixes, costs = saved["p_values"], saved["mixes"], saved["costs"]
    draws = []
    for p, mix in zip(p_values, mixes, strict=True):
        log_p = np.log(np.clip(p.T.astype(np.float64), 1e-38, 0.995))
        terms = np.vstack([part * term(log_p) for part in mix for term in _TERMS])
        draws.append(_Draw(terms, len(p) - len(costs), costs))
    return draws


def _search(draws: list[_Draw]) -> Array:
    """Try each weight in turn at each value, and keep what lowers the mean ratio."""
    weights = np.full(len(draws[0].terms), _START)

    def mean_ratio(index: int, step: float) -> float:
        pairs = zip(draws, scores, strict=True)
        return float(np.mean([draw.ratio(own + step * draw.terms[index]) for draw, own in pairs]))

    for _, index in product(range(_PASSES), range(len(weights))):
        scores = [weights @ draw.terms for draw in draws]
        trials = {value: mean_ratio(index, value - weights[index]) for value in _WEIGHTS}
        best = min(trials, key=trials.__getitem__)
        if trials[best] < trials[weights[index]] - _LEAST_GAIN:
            weights[index] = best
    return weights
