"""Settings as people type them, put into the form that the types ask for.

Whatever has no single reading is left as it is, for the validation to refuse.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec import inspect

from delta.errors import InputError
from delta.model.names import match_name, normalise_name

TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def without_none(kind: inspect.Type) -> inspect.Type:
    if isinstance(kind, inspect.Metadata):
        return without_none(kind.type)
    if isinstance(kind, inspect.UnionType):
        rest = tuple(t for t in kind.types if not isinstance(t, inspect.NoneType))
        return without_none(rest[0]) if len(rest) == 1 else inspect.UnionType(rest)
    return kind


def tidy(value: Any, kind: inspect.Type, key: str = "") -> Any:
    if isinstance(kind, inspect.LiteralType):
        # YAML reads a bare null, no or off as something other than a word.
        words = ["null", "none"] if value is None else ["none"] if value is False else [value]
        spelt = (match_name(word, map(str, kind.values)) for word in words)
        return next((word for word in spelt if word in kind.values), value)
    match without_none(kind), value:
        case inspect.LiteralType() as literal, str():
            return tidy(value, literal, key)
        case inspect.StructType(fields=fields), dict():
            return _section(value, fields, key)
        case inspect.ListType(item_type=item), list():
            return [tidy(each, item, f"{key}[{i}]") for i, each in enumerate(value)]
        case inspect.TupleType(item_types=items), list() if len(items) == len(value):
            return [tidy(each, item, key) for each, item in zip(value, items, strict=True)]
        case inspect.DictType(value_type=item), dict():
            return {str(name): tidy(each, item, key) for name, each in value.items()}
        case inspect.IntType(), str() | float():
            return _whole(_number(value))
        case inspect.FloatType(), str():
            return _number(value)
        case inspect.BoolType(), str():
            return TRUTH.get(normalise_name(value), value)
        case inspect.StrType(), int() if not isinstance(value, bool):
            return str(value)
        case inspect.UnionType(types=kinds), _:
            return _one_of(value, kinds, key)
    return value


def _section(given: dict[Any, Any], fields: Iterable[inspect.Field], key: str) -> dict[Any, Any]:
    kinds, prefix = {field.encode_name: field.type for field in fields}, f"{key}." if key else ""
    section, as_typed = {}, dict[str, Any]()
    for typed, value in given.items():
        name = str(match_name(typed, kinds))
        if as_typed.setdefault(name, typed) != typed:
            raise InputError(f"{prefix}{name} appears twice, also as {typed!r}: remove one")
        if name in kinds and _is_left_out(value, kinds[name]):
            continue
        section[name] = tidy(value, kinds[name], prefix + name) if name in kinds else value
    return section


def _is_left_out(value: Any, kind: inspect.Type) -> bool:
    """A heading with nothing under it is. A single value that is blank is more likely a slip."""
    if value is None:
        return isinstance(kind, inspect.StructType)
    kinds = kind.types if isinstance(kind, inspect.UnionType) else [kind]
    has_parts = inspect.StructType | inspect.ListType | inspect.DictType
    return value == "" and any(isinstance(each, has_parts) for each in kinds)


def _one_of(value: Any, kinds: Iterable[inspect.Type], key: str) -> Any:
    """Text stays text here: it may be a channel's name."""
    for kind in kinds:
        match kind, value:
            case (inspect.ListType(), list()) | (inspect.DictType(), dict()):
                return tidy(value, kind, key)
            case inspect.IntType(), float():
                return _whole(value)
            case inspect.LiteralType(), str():  # a number, or a word such as "auto"
                return _whole(_number(tidy(value, kind, key)))
    return value


def _number(value: Any) -> Any:
    for parse in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return parse(value)
    return value


def _whole(value: Any) -> Any:
    is_whole = isinstance(value, float) and math.isfinite(value) and value.is_integer()
    return int(value) if is_whole else value
