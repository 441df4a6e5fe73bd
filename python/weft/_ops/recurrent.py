"""Recurrent networks."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from weft._builder import Builder
from weft._tensor import DataType, Tensor, TensorLike

Direction = Literal["forward", "reverse", "bidirectional"]


class RecurrentWeights(NamedTuple):
    """Those of one layer in one direction, as in PyTorch. The gates are i, f, g, o for an LSTM; r, z, n for a GRU."""

    input_weight: TensorLike  # [gates * hidden, the layer's input features]
    hidden_weight: TensorLike  # [gates * hidden, hidden]
    input_bias: TensorLike | None = None  # [gates * hidden]
    hidden_bias: TensorLike | None = None


class RecurrentOps(Builder):
    def lstm(
        self,
        input: TensorLike,
        weights: Sequence[RecurrentWeights],
        *,
        direction: Direction = "forward",
        batch_first: bool = False,
        seq_len: TensorLike | None = None,
        initial_hidden: TensorLike | None = None,
        initial_cell: TensorLike | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns (y, hidden, cell): the last layer's state at every step, and each layer's after the last.

        Args:
            input: [steps, batch, features], or [batch, steps, features] with `batch_first`.
            weights: A set for each layer, or two if it is bidirectional: the forward one, then the reverse one.
            seq_len: Integers [batch]. Later inputs do not count, and y is 0 there.
            initial_hidden, initial_cell: [layers * directions, batch, hidden]; zeros unless given.
        """
        return self._add("lstm", locals())

    def gru(
        self,
        input: TensorLike,
        weights: Sequence[RecurrentWeights],
        *,
        direction: Direction = "forward",
        batch_first: bool = False,
        seq_len: TensorLike | None = None,
        initial_hidden: TensorLike | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor]:
        """As `lstm`, and returns (y, hidden). The reset gate scales the hidden state's product and bias."""
        return self._add("gru", locals())

    def rnn(
        self,
        input: TensorLike,
        weights: Sequence[RecurrentWeights],
        *,
        activation: Literal["tanh", "relu"] = "tanh",
        direction: Direction = "forward",
        batch_first: bool = False,
        seq_len: TensorLike | None = None,
        initial_hidden: TensorLike | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor]:
        """As `lstm` with one gate, and returns (y, hidden)."""
        return self._add("rnn", locals())
