"""LSTM, GRU and RNN: Weft's own op where it has the form, and otherwise one set of ops for each step."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import starmap

from weft._expression.math import clamp, matmul
from weft._expression.value import Value, full, number_in, pointwise, results, where
from weft._expression.views import chunks, concat, reshape, stack, take, transpose, transpose_matrices, unsqueeze
from weft._sizes import assume_equal, assume_same_shape

from .._node import Node, converts

DEFAULT_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
# Where each of Weft's gates lies among ONNX's, which are i, o, f, c and z, r, h.
GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}


@dataclass(frozen=True)
class _Direction:
    """The gates are in Weft's order."""

    input_weight: Value
    hidden_weight: Value
    input_bias: Value | None
    hidden_bias: Value | None
    peepholes: Value | None
    activations: list[str]


def _directions(node: Node, w: Value, r: Value, b: Value | None, peepholes: Value | None) -> list[_Direction]:
    def reordered(gates: Value) -> Value:
        parts = chunks(gates, 0, len(GATES[node.op]))
        return concat([parts[gate] for gate in GATES[node.op]], 0)

    defaults = DEFAULT_ACTIVATIONS[node.op]
    activations = [name.lower() for name in node.get("activations", defaults * 2)]
    if others := set(activations) - {"relu", "sigmoid", "tanh"}:
        raise node.refusal(f"the activation {min(others)}")
    directions = []
    for index in range(w.shape[0]):
        biases: list[Value | None] = [None, None]
        if b is not None:
            biases = [reordered(half) for half in chunks(take(b, 0, index), 0, 2)]
        directions.append(
            _Direction(
                reordered(take(w, 0, index)),
                reordered(take(r, 0, index)),
                biases[0],
                biases[1],
                None if peepholes is None or number_in(peepholes) == 0 else take(peepholes, 0, index),
                activations[index * len(defaults) :][: len(defaults)],
            )
        )
    return directions


def _is_native(node: Node, directions: list[_Direction]) -> bool:
    forms = [DEFAULT_ACTIVATIONS[node.op], ["relu"]]
    return (
        node.get("clip") is None
        and node.get("linear_before_reset", node.op != "GRU")
        and any(all(each.activations == form and each.peepholes is None for each in directions) for form in forms)
    )


def _native(
    node: Node, x: Value, directions: list[_Direction], lengths: Value | None, states: list[Value]
) -> list[Value]:
    (steps, batch, _), hidden = x.shape, states[0].shape[2]
    options: dict[str, object] = {"direction": node["direction"]}
    if lengths is not None:
        options["seq_len"] = lengths
    if node.op == "RNN":
        options["activation"] = directions[0].activations[0]
    for name, state in zip(("initial_hidden", "initial_cell"), states, strict=False):
        if number_in(state) != 0:
            options[name] = state
    weights = [part for d in directions for part in (d.input_weight, d.hidden_weight, d.input_bias, d.hidden_bias)]
    kinds = [((steps, batch, len(directions) * hidden), x.dtype), *((state.shape, x.dtype) for state in states)]
    y, *last = results(node.op.lower(), kinds, (x, *weights), **options)
    return [transpose(reshape(y, [steps, batch, len(directions), hidden]), [0, 2, 1, 3]), *last]


def _linear(x: Value, weight: Value, bias: Value | None) -> Value:
    product = matmul(x, transpose_matrices(weight))
    return product if bias is None else product + bias


def _step(node: Node, direction: _Direction, from_input: Value, states: list[Value]) -> list[Value]:
    def activation(index: int) -> Callable[[Value], Value]:
        limit = node.get("clip")
        return lambda x: pointwise(direction.activations[index], x if limit is None else clamp(x, -limit, limit))

    gate, hidden = activation(0), states[0]
    from_hidden = _linear(hidden, direction.hidden_weight, direction.hidden_bias)
    if node.op == "RNN":
        return [gate(from_input + from_hidden)]
    if node.op == "GRU":
        (a_r, a_z, a_n), (b_r, b_z, b_n) = chunks(from_input, 1, 3), chunks(from_hidden, 1, 3)
        reset, update = gate(a_r + b_r), gate(a_z + b_z)
        if node.get("linear_before_reset"):
            b_n = reset * b_n
        else:
            bias = direction.hidden_bias and chunks(direction.hidden_bias, 0, 3)[2]
            b_n = _linear(reset * hidden, chunks(direction.hidden_weight, 0, 3)[2], bias)
        return [update * hidden + (1 - update) * activation(1)(a_n + b_n)]
    i, f, g, o = chunks(from_input + from_hidden, 1, 4)
    p_i, p_o, p_f = chunks(direction.peepholes, 0, 3) if direction.peepholes else (None, None, None)
    cell = states[1]
    cell = gate(f + p_f * cell if p_f else f) * cell + gate(i + p_i * cell if p_i else i) * activation(1)(g)
    return [gate(o + p_o * cell if p_o else o) * pointwise(direction.activations[2], cell), cell]


def _unrolled(
    node: Node, x: Value, directions: list[_Direction], lengths: Value | None, states: list[Value]
) -> list[Value]:
    by_direction = []
    for index, direction in enumerate(directions):
        from_inputs = _linear(x, direction.input_weight, direction.input_bias)
        current, outputs = [take(state, 0, index) for state in states], {}
        for time in range(x.shape[0])[:: -1 if index == 1 or node["direction"] == "reverse" else 1]:
            following = _step(node, direction, take(from_inputs, 0, time), current)
            outputs[time] = following[0]
            if lengths is not None:
                is_running = unsqueeze(lengths, 1) > time
                outputs[time] = where(is_running, following[0], 0)
                following = [where(is_running, new, old) for new, old in zip(following, current, strict=True)]
            current = following
        by_direction.append([stack([outputs[time] for time in sorted(outputs)], 0), *current])
    y, *last = zip(*by_direction, strict=True)
    return [stack(y, 1), *(stack(each, 0) for each in last)]


@converts("GRU", "LSTM", "RNN")
def recurrent(
    node: Node,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
) -> list[Value]:
    if node.get("input_forget"):
        raise node.refusal("input_forget")

    def time_first(each: Value) -> Value:
        """Its own inverse."""
        return transpose(each, [1, 0, 2]) if node.get("layout") else each

    x, directions = time_first(x), _directions(node, w, r, b, peepholes)
    zeros = full([len(directions), x.shape[1], r.shape[2]], 0, x.dtype)
    states = [zeros if each is None else time_first(each) for each in (hidden, cell)[: 2 if node.op == "LSTM" else 1]]
    fitting = [(x.shape[2:], w.shape[2:]), *((state.shape, zeros.shape) for state in states)]
    if not all(starmap(assume_same_shape, fitting)) or (lengths and not assume_equal(lengths.size, x.shape[1])):
        raise ValueError("the input, the weights, the lengths and the initial states do not fit each other")
    y, *last = (_native if _is_native(node, directions) else _unrolled)(node, x, directions, lengths, states)
    return [transpose(y, [2, 0, 1, 3]) if node.get("layout") else y, *map(time_first, last)]
