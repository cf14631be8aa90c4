"""Coerces settings as people type them into the form that their types ask for.

For example, "1e4" becomes an integer and "Cross-Phase" becomes "cross_phase". A value that has no
single meaning is left as it is, for the validation to refuse.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec import inspect

from delta.errors import InputError
from delta.model.names import match_name, normalise_name

TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def without_none(kind: inspect.Type) -> inspect.Type:
    """Return a type without its annotations, and without None if it is a union."""
    if isinstance(kind, inspect.Metadata):
        return without_none(kind.type)
    if isinstance(kind, inspect.UnionType):
        rest = tuple(t for t in kind.types if not isinstance(t, inspect.NoneType))
        return without_none(rest[0]) if len(rest) == 1 else inspect.UnionType(rest)
    return kind


def coerce(value: Any, kind: inspect.Type, key: str = "") -> Any:
    """Return `value` in the form of the type `kind`, as far as its meaning is clear.

    `key` is the value's dotted key, for messages.
    """
    if isinstance(kind, inspect.LiteralType):
        # YAML reads a bare null, no or off as something other than a word.
        words = ["null", "none"] if value is None else ["none"] if value is False else [value]
        spellings = (match_name(word, map(str, kind.values)) for word in words)
        return next((word for word in spellings if word in kind.values), value)
    match without_none(kind), value:
        case inspect.LiteralType() as literal, str():
            return coerce(value, literal, key)
        case inspect.StructType(fields=fields), dict():
            return _coerce_section(value, fields, key)
        case inspect.ListType(item_type=item_type), list():
            return [coerce(element, item_type, f"{key}[{i}]") for i, element in enumerate(value)]
        case inspect.TupleType(item_types=item_types), list() if len(item_types) == len(value):
            return [
                coerce(element, item_type, key)
                for element, item_type in zip(value, item_types, strict=True)
            ]
        case inspect.DictType(value_type=item_type), dict():
            return {str(name): coerce(element, item_type, key) for name, element in value.items()}
        case inspect.IntType(), str() | float():
            return _int_if_whole(_parse_number(value))
        case inspect.FloatType(), str():
            return _parse_number(value)
        case inspect.BoolType(), str():
            return TRUTH.get(normalise_name(value), value)
        case inspect.StrType(), int() if not isinstance(value, bool):
            return str(value)
        case inspect.UnionType(types=kinds), _:
            return _coerce_union(value, kinds, key)
    return value


def _coerce_section(
    given: dict[Any, Any], fields: Iterable[inspect.Field], key: str
) -> dict[Any, Any]:
    """Coerce a section's keys and values. Unknown keys are kept for the validation to refuse."""
    kinds = {field.encode_name: field.type for field in fields}
    prefix = f"{key}." if key else ""
    section = {}
    as_typed: dict[str, Any] = {}
    for typed, value in given.items():
        name = str(match_name(typed, kinds))
        if as_typed.setdefault(name, typed) != typed:
            raise InputError(f"{prefix}{name} appears twice, also as {typed!r}: remove one")
        if name in kinds and _is_left_out(value, kinds[name]):
            continue
        section[name] = coerce(value, kinds[name], prefix + name) if name in kinds else value
    return section


def _is_left_out(value: Any, kind: inspect.Type) -> bool:
    """Return whether a value is only a heading with nothing under it.

    A blank single value does not count, because it is more likely a mistake.
    """
    if value is None:
        return isinstance(kind, inspect.StructType)
    kinds = kind.types if isinstance(kind, inspect.UnionType) else [kind]
    containers = inspect.StructType | inspect.ListType | inspect.DictType
    return value == "" and any(isinstance(member, containers) for member in kinds)


def _coerce_union(value: Any, kinds: tuple[inspect.Type, ...], key: str) -> Any:
    """Coerce a value that may have several types. Text stays text: it may name a channel."""
    for kind in kinds:
        match kind, value:
            case (inspect.ListType(), list()) | (inspect.DictType(), dict()):
                return coerce(value, kind, key)
            case inspect.IntType(), float():
                return _int_if_whole(value)
            case inspect.LiteralType(), str():  # This is a number, or a word such as "auto".
                return _int_if_whole(_parse_number(coerce(value, kind, key)))
            case inspect.BoolType(), str() if normalise_name(value) in ("true", "false"):
                return TRUTH[normalise_name(value)]
    is_number_allowed = any(isinstance(kind, inspect.IntType | inspect.FloatType) for kind in kinds)
    is_text_allowed = any(isinstance(kind, inspect.StrType) for kind in kinds)
    return str(value) if type(value) is int and is_text_allowed and not is_number_allowed else value


def _parse_number(value: Any) -> Any:
    if isinstance(value, str):
        for parse in (int, float):
            with suppress(ValueError):
                return parse(value)
    return value


def _int_if_whole(value: Any) -> Any:
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole else value
