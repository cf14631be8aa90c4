"""Parses the part of MDSplus's expression language, TDI, that the stand-in server evaluates."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from mdsthin.exceptions import TdiSYNTAX

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<text>"[^"]*")
      | (?P<number>\d+(?:\.\d*)?(?:[eEdD][-+]?\d+)?)
      | (?P<node>\\[\w$]+(?:(?:::|[.:])[\w$]+)*)
      | (?P<name>[A-Za-z_]\w*(?:->\w+)?|\$\w*)
      | (?P<mark>//|!=|==|[-+*>=?:,;()\[\]{}])
    )""",
    re.VERBOSE,
)
# A higher number binds more tightly.
PRECEDENCE = {"==": 1, "!=": 1, ">": 2, "//": 3, "+": 4, "-": 4, "*": 5}


class Expression(NamedTuple):
    """An operation with its operands, most of which are expressions themselves."""

    operation: str
    operands: tuple[Any, ...]


@lru_cache(maxsize=256)
def parse(text: str) -> Expression:
    """Return the tree of an expression, or raise TdiSYNTAX."""
    parser = _Parser(text)
    expression = parser.sequence()
    parser.expect("")
    return expression


class _Parser:
    """A recursive-descent parser, with a method for each level of precedence."""

    def __init__(self, text: str) -> None:
        self._tokens: list[tuple[str, str]] = []
        position = 0
        text = text.rstrip()
        while position < len(text):
            if not (match := _TOKEN.match(text, position)):
                raise TdiSYNTAX
            assert match.lastgroup
            self._tokens.append((match.lastgroup, match[match.lastgroup]))
            position = match.end()
        self._tokens = [("mark", ""), *reversed(self._tokens)]
        self._n_arguments = 0

    def expect(self, mark: str) -> None:
        if not self._accept(mark):
            raise TdiSYNTAX

    def sequence(self) -> Expression:
        parts = []
        while self._tokens[-1] == ("name", "fun"):
            parts.append(self._definition())
        parts.append(self._assignment())
        while (self._accept(",") or self._accept(";")) and self._tokens[-1] != ("mark", "}"):
            parts.append(self._assignment())
        return Expression("sequence", tuple(parts)) if parts[1:] else parts[0]

    def _accept(self, mark: str) -> bool:
        is_next = self._tokens[-1] == ("mark", mark)
        if is_next and mark:
            self._tokens.pop()
        return is_next

    def _definition(self) -> Expression:
        """Parse "fun private name(in _a, as_is _b) {...}", whose last statement returns."""
        _, _, name = (self._tokens.pop()[1].lower() for _ in range(3))
        parameters = []
        while self._accept("(") or self._accept(","):
            mode, parameter = (self._tokens.pop()[1].upper() for _ in range(2))
            parameters.append((parameter, mode == "AS_IS"))
        self.expect(")")
        self.expect("{")
        body = self.sequence()
        self.expect("}")
        return Expression("define", (name, parameters, body))

    def _assignment(self) -> Expression:
        left = self._binary(1)
        if left.operation == "variable" and self._accept("="):
            return Expression("assign", (*left.operands, self._assignment()))
        if self._accept("?"):
            if_true = self._assignment()
            self.expect(":")
            return Expression("choose", (left, if_true, self._assignment()))
        return left

    def _binary(self, least: int) -> Expression:
        left = self._subscripted()
        while (precedence := PRECEDENCE.get(mark := self._tokens[-1][1], 0)) >= least:
            self._tokens.pop()
            left = Expression("binary", (mark, left, self._binary(precedence + 1)))
        return left

    def _subscripted(self) -> Expression:
        value = self._primary()
        while self._accept("["):
            first = self._binary(1)
            last = self._binary(1) if self._accept(":") else None
            self.expect("]")
            value = Expression("subscript", (value, first, last))
        return value

    def _primary(self) -> Expression:
        if self._accept("-"):
            zero = Expression("constant", (np.int32(0),))
            return Expression("binary", ("-", zero, self._subscripted()))
        if self._accept("*"):  # This stands for no value.
            return Expression("constant", (None,))
        if self._accept("("):
            inner = self.sequence()
            self.expect(")")
            return inner
        if self._accept("["):
            return Expression("vector", self._list("]"))
        kind, text = self._tokens.pop() if len(self._tokens) > 1 else self._tokens[0]
        if kind == "mark":
            raise TdiSYNTAX
        if kind in ("text", "number"):
            return Expression("constant", (text[1:-1] if kind == "text" else _number(text),))
        if text == "$":
            self._n_arguments += 1
            return Expression("argument", (self._n_arguments - 1,))
        if kind == "name" and self._accept("("):
            return Expression("call", (text.lower(), self._list(")")))
        is_variable = kind == "name" and text[0] in "_$"
        return Expression("variable" if is_variable else "node", (text.upper(),))

    def _list(self, end: str) -> tuple[Expression, ...]:
        items: list[Expression] = []
        while not self._accept(end):
            if items:
                self.expect(",")
            items.append(self._assignment())
        return tuple(items)


def _number(text: str) -> np.number[Any]:
    """Return a literal. A real one is in single precision, unless its exponent follows a D."""
    if text.isdigit():
        return np.int32(text)
    is_double = "d" in text.lower()
    return np.float64(text.lower().replace("d", "e")) if is_double else np.float32(text)
