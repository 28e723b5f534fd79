"""Read the class names that --classes gives."""

import json
import os
import re
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

from export.class_table import from_two_sides, in_index_order, is_index, read_table
from export.options import ClassNames
from runtime.errors import InputError, refusing
from runtime.system.files import check_readable

# Where a data set's or a model's configuration file keeps its names.
_LIST_KEYS = ("names", "classes", "class_names", "labels", "id2label", "class_to_idx")
_FORMS = 'Give ["cat", ...], {"0": "cat", ...} or {"cat": 0, ...}.'


class _NamesLoader(yaml.BaseLoader):  # type: ignore[misc]
    """Builds no objects and keeps names such as `no` and `007` as text, but tells 7 from '7'."""

    def construct_scalar(self, node: Any) -> str | int:
        is_number = not node.style and re.fullmatch(r"0|[1-9][0-9]*", node.value)
        return int(node.value) if is_number else str(node.value)


def read_class_names(given: ClassNames | None, count: int, where: str = "classes") -> list[str]:
    """`count` names in output order; the class numbers if none are given.

    `where` is what messages call names that are not in a file.
    """
    if given is None:
        return [str(number) for number in range(count)]
    if isinstance(given, str | os.PathLike):
        where, names = str(given), _read(Path(given), count)
    elif isinstance(given, Set):
        raise InputError("classes is a set, which has no order. Give a list in output order.")
    else:
        names = _from_data(given if isinstance(given, Mapping) else list(map(str, given)), where)
    if len(names) != count:
        raise InputError(
            f"{where} holds {len(names)} names, but the model has {count} classes. "
            "Give --classes a file with one name a line, in the order of the model's outputs."
        )
    return names


def _read(path: Path, count: int) -> list[str]:
    check_readable(path, max_bytes=2**30)
    with refusing(f"{path} is not UTF-8 text", "Save it as UTF-8."):
        text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if path.suffix.lower() == ".json":
        with refusing(f"{path} is not a JSON list of classes", _FORMS):
            return _from_data(json.loads(text), str(path))
    if _is_yaml(lines, path.suffix.lower()):
        with refusing(f"{path} is not a YAML list of classes", _FORMS):
            parsed = yaml.load(text, Loader=_NamesLoader)
        if not isinstance(parsed, str | int):
            return _from_data(parsed, str(path))
    with refusing(f"{path} is not a table of classes", "Give one name a line."):
        return read_table(lines, count, str(path))


def _is_yaml(lines: list[str], suffix: str) -> bool:
    """YAML also covers JSON under another suffix, and a printed Python list or dict."""
    content = [line for line in lines if not line.startswith("#") and line != "---"]
    if suffix in (".yaml", ".yml") or not content:
        return bool(content)
    # Names such as [UNK] close their bracket on their own line.
    opens = content[0].startswith(("[", "{")) and content[-1].endswith(("]", "}"))
    bracketed = opens and (len(content) == 1 or not content[0].endswith(("]", "}")))
    keyed = any(line.partition(":")[0] in _LIST_KEYS and ":" in line for line in content)
    return bracketed or keyed or all(line.startswith("- ") for line in content)


def _from_data(data: Any, where: str) -> list[str]:
    """The names in a list, in a mapping to or from indices, or under a usual key."""
    if isinstance(data, Mapping):
        for key in _LIST_KEYS:
            if isinstance(data.get(key), list | Mapping):
                return _from_data(data[key], where)
    entries = list(data.values()) if isinstance(data, Mapping) else data
    if not isinstance(entries, list) or any(
        entry is None or isinstance(entry, list | tuple | Mapping) for entry in entries
    ):
        raise InputError(f"{where} is not a plain list or mapping of class names. {_FORMS}")
    if not isinstance(data, Mapping):
        return list(map(str, entries))
    keys, values = list(map(str, data)), list(map(str, entries))
    if all(map(is_index, keys + values)):
        # In {"7": 0} and in {0: "7"}, the side that is not text holds the indices.
        keys_are_text = any(isinstance(key, str) for key in data)
        if keys_are_text == any(isinstance(entry, str) for entry in entries):
            return from_two_sides(keys, values, where)
        indices, names = (values, keys) if keys_are_text else (keys, values)
        return in_index_order(indices, names, where)
    if all(map(is_index, keys)):
        return in_index_order(keys, values, where)
    if all(map(is_index, values)):
        return in_index_order(values, keys, where)
    raise InputError(f"{where} maps neither from class indices nor to them. {_FORMS}")
