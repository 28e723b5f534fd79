"""Judge settings by the network's predictions, where batch norm does not tell.

Each function returns the best settings with the evidence, or None if it cannot tell.
"""

import numpy as np
from scipy.stats import entropy

from export.input_spec import InputSpec
from export.preprocessing.rivals import rivals_of, usual_normalisations
from export.preprocessing.trials import CLEAR_LOSS, Trials, times_better

Finding = tuple[InputSpec, str] | None

# A stated setting that gets this share of the labels right is not questioned by them.
GOOD_ACCURACY = 0.85
# A misfit this large is an error under any batch norm, if another normalisation divides it by this.
# Half the right contrast gives 0.35 to 0.7. The layers' averages alone show less of it.
_GROSS, _GROSS_IN_AVERAGES, _FAR_BETTER = 0.5, 0.15, 4.0
# Those averages also misfit under the right settings, so there a difference this large will do.
_EXCESS = 1.0
_NEARLY_AS_GOOD, _HARDLY_WORSE = 1.5, 1.05
_CLEAR_GAIN, _ANY_GAIN = 3.0, 0.5  # standard errors
# Swapped channels must raise the top logit by this many standard errors, and by this share of its
# spread over the images. They must also keep this share of the predictions, or spread them out.
_RISE_IN_ERRORS, _RISE_IN_SPREADS, _SAME_PREDICTIONS = 4, 0.2, 0.7


def judge_normalisation(trials: Trials, spec: InputSpec, assumed: bool) -> Finding:
    """The images' own statistics are no rival here: they flatter a network that knows others."""
    rivals = [rival for rival in usual_normalisations(spec) if rival != spec]
    gross = _GROSS if trials.probe.sees_channels else _GROSS_IN_AVERAGES
    if trials.probe.has_batch_norm and trials.misfit(spec) > gross:
        least = min(map(trials.glance, rivals))
        rival = next(r for r in rivals if trials.glance(r) <= _NEARLY_AS_GOOD * least)
        factor = trials.misfit(spec) / trials.misfit(rival)
        excess = trials.misfit(spec) - trials.misfit(rival)
        far_better = factor > _FAR_BETTER or (excess > _EXCESS and not trials.probe.sees_channels)
        if far_better and trials.gain(spec, rival) > CLEAR_LOSS:
            return rival, times_better(factor, "before")
    if not assumed and (trials.accuracy(spec, every=False) or 0) >= GOOD_ACCURACY:
        return None
    return _by_labels(trials, spec, rivals)


def judge_channel_order(trials: Trials, spec: InputSpec) -> Finding:
    """Where batch norm barely shows the order, the labels or the top logit's strength do."""
    swapped = rivals_of("bgr", spec, trials.sample)
    if finding := _by_labels(trials, spec, swapped):
        return finding
    if swapped and trials.gain(spec, swapped[0]) >= 0 and _is_surer(trials, spec, swapped[0]):
        return swapped[0], "the network is clearly surer of its answers"
    return None


def judge_resize(trials: Trials, spec: InputSpec) -> Finding:
    """Labels may show what a crop cuts off, or what a stretch distorts."""
    return _by_labels(trials, spec, rivals_of("resize", spec, trials.sample))


def _by_labels(trials: Trials, spec: InputSpec, rivals: list[InputSpec]) -> Finding:
    gains = [trials.gain(spec, rival) for rival in rivals]
    if gains and max(gains) < CLEAR_LOSS:
        return spec, "every other value predicts the labels worse"
    clear = [rival for rival, gain in zip(rivals, gains, strict=True) if gain > _CLEAR_GAIN]
    clear = [rival for rival in clear if trials.beats_chance(rival)]
    if not clear:
        return None
    # Of those that the labels cannot tell from the best, the most usual is taken.
    best = max(clear, key=lambda rival: trials.accuracy(rival) or 0)
    chosen = next(rival for rival in clear if trials.gain(rival, best) < _ANY_GAIN)
    before, after = (trials.accuracy(option) or 0 for option in (spec, chosen))
    evidence = f"accuracy rises from {before:.0%} to {after:.0%}"
    if any(trials.gain(chosen, rival) > CLEAR_LOSS for rival in clear if rival != chosen):
        evidence += ", though another value does about as well"
    return chosen, evidence


def _is_surer(trials: Trials, spec: InputSpec, swapped: InputSpec) -> bool:
    if trials.misfit(swapped) > _HARDLY_WORSE * trials.misfit(spec):
        return False
    for every in (False, True):
        ours, theirs = trials.logits(spec, every), trials.logits(swapped, every)
        if ours is None or theirs is None:
            return False
        rise = theirs.max(axis=1) - ours.max(axis=1)
        if rise.mean() <= 0:
            return False
        error, spread = rise.std() / np.sqrt(len(rise)), ours.max(axis=1).std()
        predicted = ours.argmax(axis=1), theirs.argmax(axis=1)
    clear = rise.mean() > max(_RISE_IN_ERRORS * error, _RISE_IN_SPREADS * spread)
    # Where colour is the class, swapping channels can make a model sure of one wrong answer.
    before, after = (entropy(np.bincount(classes)) for classes in predicted)
    agreed = np.mean(predicted[0] == predicted[1])
    return bool(clear and (agreed > _SAME_PREDICTIONS or after > before))
