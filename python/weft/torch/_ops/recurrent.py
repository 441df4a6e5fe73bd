"""LSTM, GRU and RNN, which Dynamo traces with `torch._dynamo.config.allow_rnn`."""

from collections.abc import Sequence
from typing import Any

from weft._expression.value import Value, number_in, results

from .registry import Call, converts, overloads


@converts(*overloads("lstm gru rnn_relu rnn_tanh", "input"))
def recurrent(
    call: Call,
    x: Value,
    initial: Value | Sequence[Value],
    parameters: Sequence[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    op, _, activation = call.name.partition("_")
    options: dict[str, Any] = {"batch_first": batch_first}
    options |= {"direction": "bidirectional"} if is_bidirectional else {}
    options |= {"activation": activation} if activation else {}
    states = [initial] if isinstance(initial, Value) else initial
    named = zip(("initial_hidden", "initial_cell"), states, strict=False)
    options |= {name: state for name, state in named if number_in(state) != 0}
    weights: list[Value | None] = [*parameters]
    if not has_biases:
        weights = [each for pair in zip(weights[::2], weights[1::2], strict=True) for each in (*pair, None, None)]
    kinds = [(shape, x.dtype) for shape in (call.shape, *(state.shape for state in states))]
    return results(op, kinds, (x, *weights), **options)
