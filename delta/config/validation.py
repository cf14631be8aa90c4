"""Converts plain values into settings, and msgspec's errors into a key, a cause and a remedy."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from delta.config.spelling import without_none
from delta.errors import InputError, suggest

T = TypeVar("T")

# Without a cache, this call takes longer than all the rest of loading a config.
type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def convert(document: Any, settings: type[T]) -> T:
    """Return `document` as an instance of `settings`, or raise InputError with a remedy."""
    try:
        return msgspec.convert(document, settings, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `")
        key = place.removesuffix("`").partition("$")[2].lstrip(".")
        raise InputError(_explain(cause, key, type_info(settings))) from None


def _explain(cause: str, key: str, root: inspect.Type) -> str:
    """Rewrite msgspec's message `cause` about the dotted `key` within the type `root`."""
    expected = _type_at(root, key)
    prefix = f"{key}." if key else ""
    if isinstance(expected, inspect.StructType):
        fields = {field.encode_name: field.type for field in expected.fields}
        if match := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
            sections = [name for name, kind in fields.items() if match[1] in _keys_of(kind)]
            remedy = f"put it in {' or '.join(sections)}" if sections else suggest(match[1], fields)
            return f"{prefix}{match[1]} is not a known key: {remedy}"
        if match := re.fullmatch(r"Object missing required field `(.*)`", cause):
            return f"{prefix}{match[1]} is missing: add it, as {_describe_type(fields[match[1]])}"
    if isinstance(expected, inspect.LiteralType) and cause.startswith("Invalid enum value"):
        value = cause.removeprefix("Invalid enum value ")
        return f"{key} cannot be {value}: {suggest(value[1:-1], map(str, expected.values))}"
    if cause.startswith(("Expected", "Invalid", "Number", "Integer")):
        given_type = re.search(r", got `(\w+)`", cause)
        what = _JSON_TYPE_NAMES.get(given_type[1], "that") if given_type else "that value"
        return f"{key} cannot be {what}: write {_describe_type(expected)}"
    return prefix + cause  # This message comes from a section's __post_init__.


_JSON_TYPE_NAMES = {
    "str": "this text",
    "int": "a number",
    "float": "this number",
    "bool": "true or false",
    "null": "empty",
    "array": "a list",
    "object": "a section",
}


def _keys_of(kind: inspect.Type) -> list[str]:
    """Return the keys of a section or of a list's sections. Other types have none."""
    inner = without_none(kind.item_type if isinstance(kind, inspect.ListType) else kind)
    return [f.encode_name for f in inner.fields] if isinstance(inner, inspect.StructType) else []


def _type_at(kind: inspect.Type, key: str) -> inspect.Type:
    """Return the type of the value at a dotted key, as msgspec writes it in an error."""
    for part in re.findall(r"\w+|\.\.\.", key):
        if isinstance(kind, inspect.UnionType):  # Only a union's last member has parts.
            kind = kind.types[-1]
        if isinstance(kind, inspect.DictType):
            kind = kind.value_type
        elif isinstance(kind, inspect.StructType):
            kind = next(field.type for field in kind.fields if field.encode_name == part)
        elif isinstance(kind, inspect.ListType):
            kind = kind.item_type
        elif isinstance(kind, inspect.TupleType):
            kind = kind.item_types[int(part)]
        kind = without_none(kind)
    return kind


def _describe_type(kind: inspect.Type) -> str:
    """Describe the values that a type allows, in words for an error message."""
    match kind:
        case inspect.IntType() | inspect.FloatType():
            limits = {"above": kind.gt, "at least": kind.ge, "below": kind.lt, "at most": kind.le}
            bounds = " and ".join(f"{w} {v:.8g}" for w, v in limits.items() if v is not None)
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            return f"{noun} that is {bounds}" if bounds else noun
        case inspect.LiteralType(values=[only]):
            return str(only)
        case inspect.LiteralType():
            return "one of " + ", ".join(map(str, kind.values))
        case inspect.StructType():
            return "a section with the keys " + ", ".join(f.encode_name for f in kind.fields)
        case inspect.UnionType():
            return " or ".join(map(_describe_type, kind.types))
        case inspect.TupleType():
            return "two numbers in brackets"
        case inspect.ListType():
            return "a list"
        case inspect.BoolType():
            return "true or false"
        case inspect.StrType():
            return "text"
    return "a section"
