"""Reads JSON and YAML files as plain dictionaries, and applies `--set` to them."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from delta.errors import InputError
from delta.model.names import match_name

# A config, or a section of one, as plain values that have not been validated yet.
Document = dict[str, Any]

MAX_CONFIG_BYTES = 2**22
MAX_DEPTH = 32
MAX_VALUES = 200_000


def _dict_without_duplicates(items: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in items:
        if key in mapping:
            raise InputError(
                f"the key {key!r} appears twice in the section with {items[0][0]!r}: remove one"
            )
        mapping[key] = value
    return mapping


class _YamlLoader(yaml.SafeLoader):
    """A safe YAML loader that refuses duplicate keys, and reads numbers as people mean them."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Read a mapping, and refuse a key that appears twice in it."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"the key {key.value!r} appears twice in one section"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Resolve YAML's merge keys, and refuse a result that is too large."""
        super().flatten_mapping(node)
        if len(node.value) > MAX_VALUES:  # Merges of merges grow exponentially.
            raise _too_many_error()

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        """Return a number, or text where the value may be a channel's name.

        YAML would take 0101 for an octal number, and 12:04 and 12_04 for numbers too.
        """
        if re.fullmatch(r"[-+]?0\d+|.*[:_].*", node.value):
            return str(node.value)
        is_integer = node.tag.endswith("int")
        return self.construct_yaml_int(node) if is_integer else self.construct_yaml_float(node)


for _tag in ("int", "float"):
    _YamlLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _YamlLoader.construct_number)
# PyYAML wants both a point and the exponent's sign, and leaves 1e-4 and 5.0e3 as text.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_YamlLoader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))
_YamlLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: str(node.value))
# A blank value becomes empty text, because a written null would choose the null store.
_YamlLoader.add_constructor("tag:yaml.org,2002:null", lambda _, node: None if node.value else "")
# PyYAML raises these for a value with a wrong tag, or for a number with thousands of digits.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError)


def is_yaml(path: Path) -> bool:
    """Return whether a file's suffix is that of YAML."""
    return path.suffix.lower() in (".yaml", ".yml")


def read_text(path: Path, max_bytes: int) -> str:
    """Return the text of a file that has at most `max_bytes`.

    The encoding may be UTF-8, or UTF-16 or UTF-32 as Windows writes them, with or without a
    byte-order mark. The caller must add the path to an error's message.
    """
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise InputError(f"it has over {max_bytes // 2**20} MiB: check the path")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"cannot read it ({error.strerror}): check the path") from None
    except UnicodeError:
        raise InputError("it is not Unicode text: save it as UTF-8") from None


def read_document(path: Path) -> Document:
    """Read a JSON or YAML file. The caller must add the path to an error's message."""
    text = read_text(path, MAX_CONFIG_BYTES)
    looks_like_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    try:
        if looks_like_json and not is_yaml(path):
            document = json.loads(text, object_pairs_hook=_dict_without_duplicates)
        else:
            document = yaml.load(text, _YamlLoader)
    except InputError:
        raise
    # Neither message quotes the line, which may hold a password.
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {error.lineno}, column {error.colno}: {error.msg}: mend the JSON there"
        ) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise InputError(f"{where}{error.problem}: mend the YAML there") from None
    except RecursionError:
        raise _too_deep_error() from None
    except PARSE_ERRORS:
        raise InputError("it has a character or a value that cannot be read: retype it") from None
    if not isinstance(document, dict):
        raise InputError('it holds no settings: start from {"source": {"kind": ..., "path": ...}}')
    check_size_limits(document)
    return document


def check_size_limits(document: Any) -> None:
    """Refuse a document that is too deep or too large, or that has broken Unicode.

    A few lines of YAML can stand for billions of values, or contain themselves.
    """
    level = [document]
    count = 0
    for _ in range(MAX_DEPTH + 1):
        next_level: list[Any] = []
        for value in level:
            if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
                raise InputError("it has half a Unicode character: retype it")
            if isinstance(value, dict | list):
                next_level += [*value, *value.values()] if isinstance(value, dict) else value
            if count + len(next_level) > MAX_VALUES:
                raise _too_many_error()
        level = next_level
        count += len(next_level)
    if level:
        raise _too_deep_error()


def _too_deep_error() -> InputError:
    return InputError(f"it is nested more than {MAX_DEPTH} deep: check its brackets and anchors")


def _too_many_error() -> InputError:
    return InputError(f"it has more than {MAX_VALUES} values: name channels by ranges")


def parse_value(text: str) -> Any:
    """Return the value of a command-line flag, read as YAML. Text that is not YAML stays text."""
    try:
        return yaml.load(text, _YamlLoader) if text.strip() else ""
    except (*PARSE_ERRORS, RecursionError):
        return text


def apply_override(document: Document, override: str) -> None:
    """Apply `dotted.key=value` in place. The value is YAML, and a numeric key indexes a list."""
    dotted, equals, text = override.partition("=")
    keys = re.sub(r"\[(\d+)\]", r".\1", dotted.strip()).split(".")
    if not equals or not all(keys):
        raise InputError("--set takes dotted.key=value: write, say, --set stft.nfft=1024")
    value = parse_value(text)

    node: Any = document
    for depth, key in enumerate(keys):
        subscript: str | int = match_name(key, node) if isinstance(node, dict) else key
        if isinstance(node, list) and key.isdecimal() and len(key) < 9 and int(key) < len(node):
            subscript = int(key)
        elif not isinstance(node, dict):
            parent = ".".join(keys[:depth])
            raise InputError(
                f"--set {dotted}: {parent} has no entry {key}: set {parent} as a whole"
            )
        if depth == len(keys) - 1:
            node[subscript] = value
        elif isinstance(node, dict) and node.get(subscript) in (None, ""):
            node[subscript] = [] if keys[depth + 1].isdecimal() else {}
        node = node[subscript]
