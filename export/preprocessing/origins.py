"""Where each setting that the user did not give came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from export.input_spec import InputSpec
from export.options import Options
from export.preprocessing.presets import first_with
from export.sources.source import Source

# The search takes some options together, as one setting.
_SETTING_OF = {"mean": "normalisation", "std": "normalisation", "crop_fraction": "resize"}


@dataclass(frozen=True)
class Origins:
    """Words on each option, by its name. "head" is the activation in a replaced head."""

    assumed: dict[str, str]
    stated: dict[str, str]
    found: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(spec: InputSpec, source: Source, options: Options) -> Origins:
        presets = dict(spec.origins)
        if options.classes is None and (named := first_with("classes", source.presets)):
            presets["classes"] = named
        assumed = {name: p.origin for name, p in presets.items() if not p.stated}
        for part, names in source.guesses.items():
            assumed[part] = f"its weights also fit {' and '.join(names[1:])}"
        return Origins(assumed, {name: p.origin for name, p in presets.items() if p.stated})

    @property
    def unsettled(self) -> set[str]:
        """The settings that are still assumed."""
        return {_SETTING_OF.get(name, name) for name in self.assumed}

    def open_to_search(self, options: Options) -> set[str]:
        """Return the unsettled settings, but leave a mean or a std that was given alone."""
        is_given = options.mean is not None or options.std is not None
        return self.unsettled - {"normalisation"} if is_given else self.unsettled

    def with_evidence(self, evidence: Mapping[str, str]) -> Origins:
        """Return the origins after the data has shown the settings in `evidence`."""
        settings = {name: _SETTING_OF.get(name, name) for name in self.assumed}
        found = {name: evidence[settings[name]] for name in settings if settings[name] in evidence}
        assumed = {name: origin for name, origin in self.assumed.items() if name not in found}
        return Origins(assumed, self.stated, found)

    def only_found(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the options whose values the data showed."""
        shown = {"arch" if name == "head" else _SETTING_OF.get(name, name) for name in self.found}
        return {name: v for name, v in options.items() if _SETTING_OF.get(name, name) in shown}
