"""The public surface of release 0.1.0 may grow, but nothing in it may go or change its meaning."""

import json

import click
import pytest

from tests.formats import surface
from tests.formats.samples import FORMAT_1
from tests.formats.surface import breaking_changes

RELEASED = json.loads((FORMAT_1 / "surface.json").read_text())


def part_of(name):
    return name.partition(surface.SEPARATOR)[0]


def test_every_released_name_is_in_a_part_that_is_compared():
    assert {part_of(name) for name in RELEASED} == set(surface.PARTS)


@pytest.mark.parametrize(
    "part",
    [
        pytest.param(part, marks=[] if part == "environment" else [pytest.mark.slow])
        for part in surface.PARTS
    ],
)
def test_the_released_surface_is_kept(launch, folder, part):
    released = {name: facts for name, facts in RELEASED.items() if part_of(name) == part}
    current = json.loads(json.dumps(surface.PARTS[part](launch)))
    assert breaking_changes(released, current) == []


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda a, b=1, *, c=2: None, None),
        (lambda a, b=1, d=3, *, e=4, c=2: None, None),
        (lambda a=0, b=1, c=2: None, None),
        (lambda a, b=1: None, "f > c is gone"),
        (lambda x, b=1, *, c=2: None, "f > a is gone"),
        (lambda a, d=3, b=1, *, c=2: None, "f > b: position was 1 and is 2"),
        (lambda b=1, a=0, *, c=2: None, "f > a: position was 0 and is 1"),
        (lambda a, *, b=1, c=2: None, "f > b: position was 1 and is absent"),
        (lambda a, /, b=1, *, c=2: None, "f > a: passed was"),
        (lambda a, b=1, *, c=2, d: None, "f > d is new and required"),
        (lambda a, b, *, c=2: None, "f > b: required was absent and is True"),
        (lambda a, b=5, *, c=2: None, "f > b: default was 1 and is 5"),
    ],
)
def test_the_comparison_of_functions(function, complaint):
    released = surface.describe_function("f", lambda a, b=1, *, c=2: None)
    check(breaking_changes(released, surface.describe_function("f", function)), complaint)


def flag(*names, default="a", choices="ab", **more):
    return click.Option(names, default=default, type=click.Choice(list(choices)), **more)


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ([flag("--kind", "-k", choices="abc"), flag("--new")], None),
        ([flag("--sort")], "c > --kind is gone"),
        ([flag("--kind", default="b")], "default was a and is b"),
        ([flag("--kind", choices="a")], "choices was"),
        ([flag("--kind", default=None, nargs=2)], "takes was 1 and is 2"),
        ([flag("--kind"), click.Argument(["file"])], "c > argument 1 is new and required"),
    ],
)
def test_the_comparison_of_commands(parameters, complaint):
    released = surface.describe_command("c", click.Command("c", params=[flag("--kind")]))
    current = surface.describe_command("c", click.Command("c", params=parameters))
    check(breaking_changes(released, current), complaint)


ENGINE = {"enum": ["A", "B"], "default": "A"}
PORT = {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}], "default": None}


def config(keys, required=(), name="Hop"):
    section = {"type": "object", "properties": keys, "required": required}
    defaults = {key: about.get("default") for key, about in keys.items()}
    top = {"type": "object", "properties": {"hop": {"$ref": f"#/{name}", "default": defaults}}}
    return surface.describe_schema("config", top, {name: section})


@pytest.mark.parametrize(
    ("current", "complaint"),
    [
        (config({"engine": ENGINE | {"title": "New words"}, "port": PORT}, name="Link"), None),
        (config({"engine": ENGINE | {"enum": ["A", "B", "C"]}, "port": PORT, "new": PORT}), None),
        (config({"engine": ENGINE, "port": {"type": ["integer", "null"], "default": None}}), None),
        (config({"engine": ENGINE, "Port": PORT}), "config > hop > port is gone"),
        (config({"engine": ENGINE | {"enum": ["A"]}, "port": PORT}), "values was"),
        (config({"engine": ENGINE | {"default": "B"}, "port": PORT}), "default was A and is B"),
        (config({"engine": ENGINE, "port": {"type": "integer", "default": None}}), "types was"),
        (config({"engine": ENGINE, "port": PORT | {"maximum": 9}}), "maximum was absent"),
        (config({"engine": ENGINE, "port": PORT}, ["port"]), "required was absent"),
        (config({"engine": ENGINE, "port": PORT, "new": PORT}, ["new"]), "new and required"),
    ],
)
def test_the_comparison_of_configs(current, complaint):
    check(breaking_changes(config({"engine": ENGINE, "port": PORT}), current), complaint)


def check(changes, complaint):
    """Check that one of the changes has the complaint, or that there are none without one."""
    if complaint is None:
        assert changes == []
    else:
        assert any(complaint in change for change in changes), changes
