"""Read the class names that --classes gives."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from runtime.errors import InputError, refusing
from runtime.files import StrPath, check_readable


def read_class_names(given: StrPath | Sequence[str] | None, count: int) -> list[str]:
    """`count` names in output order; the class numbers if none are given."""
    if given is None:
        return [str(number) for number in range(count)]
    from_file = isinstance(given, str | os.PathLike)
    names = _read(Path(given)) if isinstance(given, str | os.PathLike) else list(map(str, given))
    if len(names) != count:
        raise InputError(
            f"{given if from_file else 'classes'} holds {len(names)} names, but the model has "
            f"{count} classes. Give one name a line, in the order of the model's outputs."
        )
    return names


def _read(path: Path) -> list[str]:
    check_readable(path, max_bytes=2**30)
    with refusing(f"{path} is not UTF-8 text", "Save it as UTF-8."):
        text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if path.suffix.lower() != ".json":
        return [line.strip() for line in text.split("\n") if line.strip()]
    forms = 'Expected ["cat", ...], {"0": "cat", ...} or {"cat": 0, ...}.'
    with refusing(f"{path} is not a JSON list of classes", forms):
        parsed = json.loads(text)
        if isinstance(parsed, dict):
            by_name = all(isinstance(value, int) for value in parsed.values())
            numbered = {v if by_name else int(k): k if by_name else v for k, v in parsed.items()}
            parsed = [numbered[number] for number in range(len(parsed))]
        if not isinstance(parsed, list) or not all(isinstance(name, str) for name in parsed):
            raise TypeError("its entries are not all text")
        return parsed
