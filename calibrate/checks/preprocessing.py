"""Check the network's preprocessing against the calibration images, and say how to mend it."""

from typing import Any

from export.input_spec import InputSpec
from export.preprocessing.predictions import GOOD_ACCURACY
from export.preprocessing.probe import Probe
from export.preprocessing.record import Record, as_flags, read_record
from export.preprocessing.rivals import options_of, recipe_of
from export.preprocessing.sample import ImageSample
from export.preprocessing.search import Outcome, search
from export.preprocessing.trials import Trials
from runtime.engine.network import Network
from runtime.errors import InputError

_OVERRIDE = "If the export is right, add --keep-normalisation."


def check_preprocessing(network: Network, sample: ImageSample, data: str) -> None:
    """Refuse settings that the images contradict, and guesses that they cannot check.

    `data` is what to give export as --data, for it to see the same images.
    """
    info, record = network.info, read_record(network.content)
    start = InputSpec(info.recipe, info.mean, info.std, bgr=info.model_bgr)
    trials = Trials(Probe(network.content), sample, info.classes)
    outcome = search(trials, start, record.assumed, doubt=True)
    if changed := outcome.changed_from(start):
        raise InputError(_contradiction(network, record, outcome, changed))
    if problem := _unchecked(network, record, trials, outcome, data):
        raise InputError(problem)


def _contradiction(network: Network, record: Record, outcome: Outcome, changed: list[str]) -> str:
    changes: dict[str, Any] = {}
    for setting in changed:
        changes |= options_of(setting, outcome.spec)
    reasons = [
        f"{as_flags(options_of(setting, outcome.spec)) or 'no --bgr'} ({outcome.evidence[setting]})"
        for setting in changed
        if setting in outcome.evidence
    ]
    arrays = " If instead your arrays are BGR, convert them to RGB." if "bgr" in changed else ""
    return (
        f"These images fit {network.path} clearly better with {' and '.join(reasons)}. "
        f"Export it again:\n  {record.command(network.path, changes)}\n{_OVERRIDE}{arrays}"
    )


def _unchecked(
    network: Network, record: Record, trials: Trials, outcome: Outcome, data: str
) -> str | None:
    """Say which guess these images can neither confirm nor refute, if there is one."""
    spec, recipe = outcome.spec, recipe_of(outcome.spec)
    size = (recipe.width, recipe.height)

    def again(**changes: Any) -> str:
        return f"\n  {record.command(network.path, changes)}"

    if (
        "size" in record.assumed
        and "size" not in outcome.evidence
        and trials.sample.sizes != {size}
    ):
        # Export's own search sees the batch norms that this network has dropped or laid out anew.
        hidden = record.arguments.keys() & {"bn_layers", "target", "winograd"}
        if hidden and "data" not in record.arguments:
            return (
                f"The size of {network.path}, {size[0]}x{size[1]}, was only assumed, and this "
                f"network cannot run at another. Let export find it:{again(data=data)}"
            )
        why = "its batch norm fits them at no usual size"
        if outcome.remembered is not None:
            why = "they favour no one size"
        elif not trials.probe.has_batch_norm:
            why = "it has no batch norm"
        return (
            f"The size of {network.path}, {size[0]}x{size[1]}, was only assumed, and these images "
            f"cannot check it, since {why}. Export it again, with the size that it was trained "
            f"at:{again(size='SIZE')}"
        )
    guessed = [part for part in ("head", "arch") if part in record.assumed]
    if outcome.remembered is not None and "arch" in guessed:
        guessed.remove("arch")
    blind = "normalisation" in record.assumed and not trials.probe.has_batch_norm
    accuracy = trials.accuracy(spec) if guessed or blind else None
    if blind and accuracy is None:
        return (
            f"The mean and std of {network.path} were only assumed, and without batch norm only "
            "labels can check them. Sort the images into class folders, or export it again with "
            f"the values that it was trained with, such as:{again(mean=spec.mean, std=spec.std)}"
        )
    if guessed and (accuracy or 0) < GOOD_ACCURACY:
        names = record.guesses[guessed[0]]
        problem = f"The weights of {network.path} fit {' and '.join(names)} alike"
        if accuracy is not None and "data" not in record.arguments:
            remedy = f"Let export choose:{again(data=data)}"
            return f"{problem}, and its accuracy is {accuracy:.0%}. {remedy}"
        return (
            f"{problem}, and only labels can tell which is right. Give export class folders as "
            f"--data, or name the right one, such as:{again(arch=names[0])}"
        )
    return None
