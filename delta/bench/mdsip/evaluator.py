"""Evaluates one connection's TDI expressions, with the habits of a real server.

The connections share their open tree and its time context, unless one asks for its own. A time
context cuts segmented nodes only. A literal is in single precision, and a slice includes its end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mdsthin import exceptions as mds

from delta.bench.mdsip.tdi import Expression, parse
from delta.bench.mdsip.trees import Node, Pulse, Signal, Trees
from delta.bench.mdsip.values import ARRAY_FUNCTIONS, OPERATORS, data, dimension, vector

SUCCESS = np.int32(1)
# Each parameter's name, and whether it takes a node as it is, and not its value.
Parameters = list[tuple[str, bool]]


@dataclass
class Context:
    """The open tree, and the first and last time that its segmented nodes are cut to."""

    pulse: Pulse | None = None
    times: tuple[float, float] | None = None


class Evaluator:
    """The state of one connection, which begins in the context that all have `shared`.

    A method `_do_NAME` evaluates an operation of the parser, and `_call_NAME` a function. The C
    library's functions, such as `TreeShr->TreeOpen`, have `_call_c_NAME`.
    """

    def __init__(self, trees: Trees, shared: Context) -> None:
        self._trees = trees
        self._context = shared
        self._variables: dict[str, Any] = {}
        self._functions: dict[str, tuple[Parameters, Expression]] = {}
        self._arguments: Sequence[Any] = ()

    def execute(self, text: str, arguments: Sequence[Any]) -> Any:
        """Return the data of an expression, or raise the error that a server would answer with."""
        self._arguments = arguments
        return self._data(parse(text))

    def _evaluate(self, expression: Expression) -> Any:
        return getattr(self, "_do_" + expression.operation)(*expression.operands)

    def _data(self, expression: Expression) -> Any:
        return data(self._evaluate(expression))

    def _do_constant(self, value: Any) -> Any:
        return value

    def _do_argument(self, number: int) -> Any:
        return self._arguments[number]

    def _do_variable(self, name: str) -> Any:
        if name not in self._variables:
            raise mds.TdiUNKNOWN_VAR
        return self._variables[name]

    def _do_assign(self, name: str, value: Expression) -> Any:
        self._variables[name] = self._evaluate(value)
        return self._variables[name]

    def _do_define(self, name: str, parameters: Parameters, body: Expression) -> None:
        self._functions[name] = parameters, body

    def _do_sequence(self, *parts: Expression) -> Any:
        return [self._evaluate(part) for part in parts][-1]

    def _do_vector(self, *items: Expression) -> Any:
        return vector([value for value in map(self._data, items) if value is not None])

    def _do_choose(self, condition: Expression, if_true: Expression, if_false: Expression) -> Any:
        return self._evaluate(if_true if self._data(condition) else if_false)

    def _do_binary(self, mark: str, left: Expression, right: Expression) -> Any:
        return OPERATORS[mark](self._data(left), self._data(right))

    def _do_subscript(self, array: Expression, first: Expression, last: Expression | None) -> Any:
        values, start = self._data(array), self._data(first)
        if last is None:
            return values[start] if 0 <= start < len(values) else None
        return values[start : self._data(last) + 1]

    def _do_node(self, name: str) -> Any:
        node = self._find(name)
        if not node.segments:
            if node.record is None:
                raise mds.TreeNODATA
            return node.record
        samples = np.concatenate([segment.samples for segment in node.segments])
        times = np.concatenate([dimension(segment).samples for segment in node.segments])
        first_s, last_s = self._context.times or (-np.inf, np.inf)
        is_within = (times >= float(first_s)) & (times <= float(last_s))
        if not is_within.any():
            raise mds.TdiNULL_PTR
        return node.segments[0]._replace(samples=samples[is_within], times=times[is_within])

    def _do_call(self, name: str, operands: Sequence[Expression]) -> Any:
        if name in ARRAY_FUNCTIONS:
            return ARRAY_FUNCTIONS[name](*map(self._data, operands))
        if name not in self._functions:
            method = getattr(self, "_call_" + name.replace("treeshr->", "c_"), None)
            if method is None:
                raise mds.TdiUNKNOWN_VAR
            return method(*operands)
        parameters, body = self._functions[name]
        outer = self._variables
        self._variables = {
            parameter: self._node(operand) if is_node else self._evaluate(operand)
            for (parameter, is_node), operand in zip(parameters, operands, strict=True)
        }
        try:
            return self._evaluate(body)
        finally:
            self._variables = outer

    def _find(self, name: str) -> Node:
        if self._context.pulse is None:
            raise mds.TreeNOT_OPEN
        if node := self._context.pulse.find(name):
            return node
        raise mds.TreeNNF

    def _node(self, expression: Expression) -> Node:
        """Return the node that an operand names. A node's id is the node itself here."""
        is_name = expression.operation == "node"
        return self._find(*expression.operands) if is_name else self._evaluate(expression)

    def _fill(self, operand: Expression, value: Any) -> None:
        """Set the variable that a C function is given as `ref(_x)` or `xd(_x)`."""
        _, (variable,) = operand.operands
        self._variables[variable.operands[0]] = value

    def _call_val(self, value: Expression) -> Any:
        return self._evaluate(value)

    _call_return = _call_val

    def _call_abort(self) -> None:
        raise mds.TdiABORT

    def _call_if_error(self, first: Expression, otherwise: Expression) -> Any:
        try:
            return self._evaluate(first)
        except mds.MdsException:
            return self._evaluate(otherwise)

    def _call_make_signal(self, value: Expression, _raw: Expression, dim: Expression) -> Signal:
        samples, times = self._evaluate(value), self._evaluate(dim)
        return Signal(samples.samples, times.samples, samples.unit, times.unit)

    def _call_dim_of(self, signal: Expression) -> Signal:
        return dimension(self._evaluate(signal))

    def _call_units_of(self, operand: Expression) -> str:
        value = self._evaluate(operand)
        unit = value.unit if isinstance(value, Signal) else ""
        return unit.encode().decode("latin-1") or " "  # A server counts bytes.

    def _call_getnci(self, operand: Expression, item: Expression) -> Any:
        node = self._node(operand)
        match self._data(item):
            case "TIME_INSERTED":
                return np.uint64(node.time_inserted)
            case "LENGTH":
                records = node.segments or ([] if node.record is None else [node.record])
                return np.int32(sum(np.asarray(data(record)).nbytes for record in records))
        return node

    def _call_getnumsegments(self, node: Expression) -> np.int32:
        return np.int32(len(self._node(node).segments))

    def _call_getsegment(self, node: Expression, index: Expression) -> Signal:
        segments, number = self._node(node).segments, self._data(index)
        if not 0 <= number < len(segments):
            raise mds.TreeNOSEGMENTS
        segment: Signal = segments[number]
        return segment

    def _call_c_treegetnumsegments(self, node: Expression, count: Expression) -> None:
        self._fill(count, self._call_getnumsegments(node))

    def _call_c_treegetsegment(self, node: Expression, index: Expression, *out: Expression) -> None:
        segment = self._call_getsegment(node, index)
        self._fill(out[0], segment)
        self._fill(out[1], dimension(segment))

    def _call_c_treegetsegmentinfo(self, operand: Expression, *out: Expression) -> None:
        node = self._node(operand)
        if node.segments:
            *_, rank, dims, n_filled = out
            shape = node.segments[-1].samples.shape
            self._fill(rank, np.int32(len(shape)))
            self._fill(dims, np.array([shape[0] + node.n_unfilled], np.int32))
            self._fill(n_filled, np.int32(shape[0]))

    def _call_treeopen(self, name: Expression, shot: Expression, *_: Expression) -> np.int32:
        pulses = self._trees.pulses.get(self._data(name).upper())
        if pulses is None:
            return np.int32(mds.TreeNOPATH.status)
        if not (pulse := pulses.get(int(self._data(shot)))):
            return np.int32(mds.TreeFOPENR.status)
        self._context.pulse = pulse
        return SUCCESS

    _call_c_treeopen = _call_treeopen

    def _call_c_treeclose(self, *_: Expression) -> np.int32:
        self._context.pulse = None
        return SUCCESS

    def _call_c_treegetcurrentshotid(self, tree: Expression) -> np.int32:
        return np.int32(self._trees.current_shots.get(self._data(tree).upper(), 0))

    def _call_c_treeuseprivatectx(self, _: Expression) -> np.int32:
        self._context = Context()
        return SUCCESS

    def _call_c_treegetsegmentscale(self, *_: Expression) -> None:
        """Leave the scale empty, since the stand-in's segments have none."""

    def _call_settimecontext(self, *limits: Expression) -> np.int32:
        self._context.times = (self._data(limits[0]), self._data(limits[1])) if limits else None
        return SUCCESS

    def _call_ptdata2(self, point: Expression, shot: Expression) -> Signal:
        key = self._data(point).upper(), int(self._data(shot))
        return self._trees.points.get(key, Signal(np.zeros(1, np.float32)))
