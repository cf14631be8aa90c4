"""JSON and YAML text as plain dictionaries, and `--set` on top of them."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from delta.errors import InputError

MAX_CONFIG_BYTES = 2**22


def _without_doubles(items: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in items:
        if key in mapping:
            raise InputError(f"the key {key!r} appears twice in one section: remove one")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _without_doubles([(str(key.value), None) for key, _ in node.value])
        return super().construct_mapping(node, deep)

    def construct_digits(self, node: yaml.ScalarNode) -> int | str:
        """YAML takes 0101 for octal. It is a channel here, so it stays text."""
        return node.value if re.fullmatch(r"0\d+", node.value) else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_digits)


def read_document(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise InputError("it is too large to be a config: give --config a JSON or YAML file")
        if path.suffix.lower() in (".yaml", ".yml"):
            document = yaml.load(data, _Loader)
        else:
            document = json.loads(data, object_pairs_hook=_without_doubles)
    except OSError as error:
        raise InputError(f"cannot read it ({error.strerror}): check the path") from None
    # Neither message quotes the line, which may hold a password.
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {error.lineno}, column {error.colno}: {error.msg}: mend the JSON there"
        ) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise InputError(f"{where}{error.problem}: mend the YAML there") from None
    except (UnicodeError, yaml.YAMLError, RecursionError):
        raise InputError("it is not JSON or YAML text: save it as UTF-8") from None
    if not isinstance(document, dict):
        raise InputError('it holds no settings: start from {"source": {"kind": ..., "path": ...}}')
    return document


def apply_override(document: dict[str, Any], override: str) -> None:
    """Carry out `dotted.key=value`. The value is YAML, and a number in the key indexes a list."""
    dotted, equals, text = override.partition("=")
    keys = re.sub(r"\[(\d+)\]", r".\1", dotted.strip()).split(".")
    if not equals or not all(keys):
        raise InputError("--set takes dotted.key=value: write, say, --set stft.nfft=1024")
    try:
        value = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError):
        value = text

    node: Any = document
    for depth, key in enumerate(keys):
        place: str | int = key
        if isinstance(node, list) and key.isdecimal() and int(key) < len(node):
            place = int(key)
        elif not isinstance(node, dict):
            parent = ".".join(keys[:depth])
            raise InputError(
                f"--set {dotted}: {parent} has no entry {key}: set {parent} as a whole"
            )
        if depth == len(keys) - 1:
            node[place] = value
        elif isinstance(node, dict) and node.get(key) is None:
            node[key] = [] if keys[depth + 1].isdecimal() else {}
        node = node[place]
