"""Cuts a model at the steps that turn a last bit of difference into a large one, so that each piece can be compared.

Those are the ops that round to 8 bits, and three of Kokoro's: it rounds durations to frames, takes the sine of a long
sum, and feeds on the phases of all but silent frequencies.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper
from onnx_inputs import Array, Feeds

YIELD_CODES = ("QGemm", "QLinear", "QuantizeLinear")  # how their names start
MOST_OFF_BY_ONE = 0.01  # of a tensor's codes
LSTM_LIMIT = 0.05  # ONNX Runtime rounds the state of a quantized LSTM to 8 bits, and Weft does not.


def _with_branches_taken(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    """A merged decoder without its `If`."""
    plain = onnx.ModelProto.FromString(model.SerializeToString())
    del plain.graph.node[:]
    for node in model.graph.node:
        if node.op_type != "If" or node.input[0] not in feeds:
            plain.graph.node.append(node)
            continue
        branch = helper.get_node_attr_value(node, "then_branch" if feeds[node.input[0]].item() else "else_branch")
        pairs = zip(branch.output, node.output, strict=True)
        plain.graph.initializer.extend(branch.initializer)
        plain.graph.node.extend(branch.node)
        plain.graph.node.extend(
            helper.make_node("Identity", [it.name], [name]) for it, name in pairs if it.name != name
        )
    return plain


def _cuts_at(node: onnx.NodeProto) -> list[str]:
    if node.op_type in ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "Round") or node.name.endswith(
        "l_sin_gen/Sin"
    ):
        return [node.input[0]]
    if node.op_type == "DynamicQuantizeLSTM":
        return [node.input[0], *node.output]
    return list(node.output) if node.op_type.startswith((*YIELD_CODES, "STFT")) else []


class Pieces:
    """`whole` is the model with its cuts as further outputs."""

    def __init__(self, model: onnx.ModelProto, feeds: Feeds) -> None:
        self.whole = _with_branches_taken(model, feeds)
        graph = self.whole.graph
        computed = {name for node in graph.node for name in node.output if name}
        read = {name for node in graph.node for name in node.input} & computed
        self.cuts = list(dict.fromkeys(name for node in graph.node for name in _cuts_at(node) if name in read))
        self._states = {name for node in graph.node if node.op_type == "DynamicQuantizeLSTM" for name in node.output}
        graph.output.extend(map(helper.make_empty_tensor_value_info, self.cuts))

    def apart(self, outputs: Sequence[Array]) -> tuple[onnx.ModelProto, Feeds]:
        """A model whose cuts are read from further inputs, and those inputs, from the `outputs` of the whole."""
        model = onnx.ModelProto.FromString(self.whole.SerializeToString())
        names = {name: f"{name}.given" for name in self.cuts}
        given = dict(zip(names.values(), outputs[-len(names) :], strict=True))
        for name, array in given.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
        for node in model.graph.node:
            node.input[:] = [names.get(each, each) for each in node.input]
        return model, given

    def excuses(self, name: str, actual: Array, expected: Array) -> bool:
        """Whether a cut differs only as rounding to 8 bits makes it."""
        if actual.shape != expected.shape:
            return False
        errors = abs(actual.astype(float) - expected)
        if name in self._states:
            return bool(np.linalg.norm(errors) <= LSTM_LIMIT * np.linalg.norm(expected))
        return bool(expected.dtype.itemsize == 1 and errors.max(initial=0) <= 1 and errors.mean() <= MOST_OFF_BY_ONE)
