"""Hypothesis strategies that replace a value or two of a config by anything at all."""

from hypothesis import strategies as st

from delta.config.schema import config_schema


def keys_of(schema):
    """Return every key that the config's JSON Schema names."""
    sections = [schema, *schema["$defs"].values()]
    return sorted({key for section in sections for key in section["properties"]})


WORDS = [
    "",
    "array",
    "live",
    "mongo",
    "plain",
    "{shot}",
    "{shot:99999999999}",
    "~x",
    "$X",
    "\0",
    "nan",
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(keys_of(config_schema())), inner, max_size=3)
    ),
    max_leaves=6,
)


def value_locations(node):
    """Yield the container and the key of every value in a document, at any depth."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from value_locations(node[key])


def mutate(document, data):
    """Replace one or two values of a document in place, drawn from `data`, and return it."""
    for _ in range(data.draw(st.integers(1, 2))):
        node, key = data.draw(st.sampled_from(list(value_locations(document))))
        node[key] = data.draw(VALUES)
    return document
