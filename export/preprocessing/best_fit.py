"""Look for the settings at which batch norm fits the images best."""

from export.input_spec import InputSpec
from export.preprocessing.rivals import (
    OTHER_SIDES,
    USUAL_SIDES,
    at_side,
    recipe_of,
    rivals_of,
    usual_normalisations,
)
from export.preprocessing.trials import FAR_OFF, Trials

# A value whose misfit at a glance is this many times the best one's is not looked at again.
_WORSE, _FAR_WORSE = 1.5, 3
# Another resize is searched if it does about as well at this size, or at this share of it.
_AS_GOOD, _SMALLER = 1.1, 0.85
# A rare value must fit this many times better than the best usual one, or it would win by chance.
_FOR_A_RARE_SIZE, _FOR_A_RARE_NORMALISATION = 1.3, 2.5
# Rare sizes are tried within this share of the best usual one.
_NEARBY = 0.25
_LOW_CONTRAST = 0.5  # a std
_ROUNDS, _SIZES_IN_FULL = 3, 3


def best_fit(trials: Trials, start: InputSpec, settings: list[str]) -> InputSpec:
    """Return `start` with the best values of these settings, whether or not they fit well."""
    best = _descend(trials, start, settings)
    if "normalisation" not in settings:
        return best
    # Too large a size makes up for too small a std, so a descent can end between the two.
    for rival in usual_normalisations(start) if "size" in settings else []:
        if rival.std[0] >= _LOW_CONTRAST and trials.remembered(best) is None:
            other = _best_size(trials, rival)
            swapped = rivals_of("bgr", other, trials.sample) if "bgr" in settings else []
            other = min([other, *swapped], key=trials.glance)
            if trials.glance(other) < _WORSE * trials.glance(best):
                best = min(best, _descend(trials, other, settings), key=trials.misfit)
    usual = usual_normalisations(best)
    if best not in usual and (best.mean, best.std) != (start.mean, start.std):
        nearest = min(usual, key=trials.glance)
        if trials.margin(best, nearest) < _FOR_A_RARE_NORMALISATION:
            return nearest
    return best


def _descend(trials: Trials, spec: InputSpec, settings: list[str]) -> InputSpec:
    """Take each setting's best value in turn, and go round again while that has not been enough."""
    for _ in range(_ROUNDS):
        before = spec
        # A wrong normalisation would drown all the others.
        if "normalisation" in settings and trials.glance(spec) > FAR_OFF:
            spec = min([spec, *rivals_of("normalisation", spec, trials.sample)], key=trials.glance)
        if "size" in settings:
            spec = _best_size(trials, spec)
        # Another way to resize shows objects at another scale, and so has its own best size.
        for rival in rivals_of("resize", spec, trials.sample) if "resize" in settings else []:
            smaller = at_side(rival, round(_SMALLER * max(recipe_of(rival).shape[:2])))
            options = [rival, smaller] if "size" in settings else [rival]
            if min(map(trials.glance, options)) < _AS_GOOD * trials.glance(spec):
                rival = _best_size(trials, rival) if "size" in settings else rival
                spec = rival if trials.margin(rival, spec) > 1 else spec
        for setting in ("bgr", "normalisation", "interpolation"):
            if setting in settings and (rivals := rivals_of(setting, spec, trials.sample)):
                rival = min(rivals, key=trials.glance)
                if trials.glance(rival) < trials.glance(spec) and trials.margin(rival, spec) > 1:
                    spec = rival
        if spec == before or trials.remembered(spec) is not None:
            break
    return spec


def _best_size(trials: Trials, spec: InputSpec) -> InputSpec:
    """The misfit is jagged over the sizes, and small ones cost little, so most are tried."""
    own = max(recipe_of(spec).shape[:2])
    seen = {own: trials.glance(spec)}
    for side in (side for side in reversed(USUAL_SIDES) if side < own):
        seen[side] = trials.glance(at_side(spec, side))
        if seen[side] > _FAR_WORSE * min(seen.values()):
            break
    for side in (side for side in USUAL_SIDES if side > own):
        if min(seen, key=seen.__getitem__) != max(seen):
            break
        seen[side] = trials.glance(at_side(spec, side))
    # A zoom lets a smaller size fit better than a glance shows, but never a larger one.
    leader = min(seen, key=seen.__getitem__)
    close = sorted(s for s in seen if s <= leader and seen[s] <= _FAR_WORSE * seen[leader])
    side = min(close[-_SIZES_IN_FULL:], key=lambda side: trials.fit(at_side(spec, side)))
    best = at_side(spec, side)
    nearby = [at_side(spec, other) for other in OTHER_SIDES if abs(other / side - 1) <= _NEARBY]
    for rival in (*rivals_of("size", best, trials.sample), *nearby):
        promising = trials.glance(rival) < trials.glance(best)
        if promising and trials.margin(rival, best) > _FOR_A_RARE_SIZE:
            best = rival
    return best
