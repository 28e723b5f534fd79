"""How fitted objects become a JSON tree and named arrays, under names that Python's do not set.

A dataclass says what files call it with `@stored_as`, and what they call each field with
`stored`. Those strings are the format. The class and its fields may be renamed, moved or
reordered at will; changing a string needs a new format version, and a step in migrations.py.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, field, fields
from typing import Any

import numpy as np

from runtime.arrays import Array

_CLASS_OF_KIND: dict[str, type] = {}
_KIND_OF_CLASS: dict[type, str] = {}


def stored_as[Class: type](kind: str) -> Callable[[Class], Class]:
    """Let calibration files hold this dataclass, under the name `kind`."""

    def register(cls: Class) -> Class:
        if _CLASS_OF_KIND.setdefault(kind, cls) is not cls:
            raise TypeError(f"{cls} and {_CLASS_OF_KIND[kind]} are both stored as {kind!r}.")
        _KIND_OF_CLASS[cls] = kind
        return cls

    return register


def stored(key: str, **options: Any) -> Any:
    """Declare a dataclass field that files hold under `key`. `options` are those of `field`."""
    return field(metadata={"key": key}, **options)


def encode(root: object) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the JSON tree of a stored object, and the arrays that it names."""
    arrays: dict[str, Array] = {}
    places: dict[int, str] = {}

    def tree_of(value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[place] = value
            return {"array": place}
        if isinstance(value, tuple):
            return [tree_of(item, _inside(place, index)) for index, item in enumerate(value)]
        if type(value) not in _KIND_OF_CLASS:
            return value
        # An object that two scorers share is stored once, and is shared again after loading.
        if places.setdefault(id(value), place) != place:
            return {"same_as": places[id(value)]}
        tree = {"kind": _KIND_OF_CLASS[type(value)]}
        for own in fields(value):
            key = own.metadata["key"]
            tree[key] = tree_of(getattr(value, own.name), _inside(place, key))
        return tree

    return tree_of(root, ""), arrays


def decode(root: Mapping[str, Any], arrays: Mapping[str, Array]) -> object:
    """Return the object that `encode` was given."""
    built: dict[str, object] = {}

    def value_of(tree: Any, place: str) -> Any:
        if isinstance(tree, list):
            return tuple(value_of(item, _inside(place, index)) for index, item in enumerate(tree))
        if not isinstance(tree, Mapping):
            return tree
        if "array" in tree:
            return arrays[tree["array"]]
        if "same_as" in tree:
            return built[tree["same_as"]]
        cls = _CLASS_OF_KIND[tree["kind"]]
        name_of = {own.metadata["key"]: own.name for own in fields(cls)}
        # A field with a default may be absent, so one can be added without a new format version.
        required = {own.metadata["key"] for own in fields(cls) if own.default is MISSING}
        if not required <= tree.keys() - {"kind"} <= name_of.keys():
            raise ValueError(f"a {tree['kind']} has the fields {', '.join(tree)}")
        keys = [key for key in tree if key != "kind"]
        built[place] = cls(**{name_of[k]: value_of(tree[k], _inside(place, k)) for k in keys})
        return built[place]

    return value_of(root, "")


def _inside(place: str, key: str | int) -> str:
    return f"{place}.{key}" if place else str(key)
