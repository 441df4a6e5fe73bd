"""The pointwise ops. They differ only in their mode and in the names of their parameters."""

from collections.abc import Callable

from weft.cudnn._enums import pointwise_mode as Mode
from weft.cudnn._recorder import NOT_SET, Recorder, by_name, real
from weft.cudnn._tensor import tensor as Tensor

_Method = Callable[..., Tensor]


def _plain(mode: Mode, *operands: str) -> _Method:
    def method(self: "Pointwise", *positional: object, **named: object) -> Tensor:
        parameters = (*operands, "compute_data_type", "name")
        given = by_name(mode.name.lower(), parameters, positional, named)
        if not set(operands) <= given.keys() <= set(parameters):
            raise TypeError(f"{mode.name.lower()} takes {', '.join(parameters)}")
        ports = {port: given[operand] for port, operand in zip(("a", "b", "mask"), operands, strict=False)}
        return self._pointwise(mode, str(given.get("name", "")), given.get("compute_data_type", NOT_SET), **ports)

    return method


def _clips(slope: float | None, lower: float | None, upper: float | None) -> dict[str, float | None]:
    return {"relu_lower_clip_slope": real(slope), "relu_lower_clip": real(lower), "relu_upper_clip": real(upper)}


class Pointwise(Recorder):
    def _pointwise(self, mode: Mode, name: str, compute_type: object, /, **fields: object) -> Tensor:
        return self._one("pointwise", name, compute_type, "OUT_0", mode=mode, **fields)

    identity = _plain(Mode.IDENTITY, "input")
    abs = _plain(Mode.ABS, "input")
    neg = _plain(Mode.NEG, "input")
    ceil = _plain(Mode.CEIL, "input")
    floor = _plain(Mode.FLOOR, "input")
    exp = _plain(Mode.EXP, "input")
    log = _plain(Mode.LOG, "input")
    sqrt = _plain(Mode.SQRT, "input")
    rsqrt = _plain(Mode.RSQRT, "input")
    reciprocal = _plain(Mode.RECIPROCAL, "input")
    sin = _plain(Mode.SIN, "input")
    cos = _plain(Mode.COS, "input")
    tan = _plain(Mode.TAN, "input")
    erf = _plain(Mode.ERF, "input")
    logical_not = _plain(Mode.LOGICAL_NOT, "input")
    tanh = _plain(Mode.TANH_FWD, "input")
    sigmoid = _plain(Mode.SIGMOID_FWD, "input")
    elu = _plain(Mode.ELU_FWD, "input")
    gelu = _plain(Mode.GELU_FWD, "input")
    gelu_approx_tanh = _plain(Mode.GELU_APPROX_TANH_FWD, "input")
    softplus = _plain(Mode.SOFTPLUS_FWD, "input")

    tanh_backward = _plain(Mode.TANH_BWD, "loss", "input")
    sigmoid_backward = _plain(Mode.SIGMOID_BWD, "loss", "input")
    elu_backward = _plain(Mode.ELU_BWD, "loss", "input")
    gelu_backward = _plain(Mode.GELU_BWD, "loss", "input")
    gelu_approx_tanh_backward = _plain(Mode.GELU_APPROX_TANH_BWD, "loss", "input")
    softplus_backward = _plain(Mode.SOFTPLUS_BWD, "loss", "input")

    add = _plain(Mode.ADD, "a", "b")
    add_square = _plain(Mode.ADD_SQUARE, "a", "b")
    sub = _plain(Mode.SUB, "a", "b")
    mul = _plain(Mode.MUL, "a", "b")
    div = _plain(Mode.DIV, "a", "b")
    logical_and = _plain(Mode.LOGICAL_AND, "a", "b")
    logical_or = _plain(Mode.LOGICAL_OR, "a", "b")
    max = _plain(Mode.MAX, "input0", "input1")
    min = _plain(Mode.MIN, "input0", "input1")
    mod = _plain(Mode.MOD, "input0", "input1")
    pow = _plain(Mode.POW, "input0", "input1")
    cmp_eq = _plain(Mode.CMP_EQ, "input", "comparison")
    cmp_neq = _plain(Mode.CMP_NEQ, "input", "comparison")
    cmp_gt = _plain(Mode.CMP_GT, "input", "comparison")
    cmp_ge = _plain(Mode.CMP_GE, "input", "comparison")
    cmp_lt = _plain(Mode.CMP_LT, "input", "comparison")
    cmp_le = _plain(Mode.CMP_LE, "input", "comparison")
    bias = _plain(Mode.ADD, "input", "bias")
    scale = _plain(Mode.MUL, "input", "scale")
    binary_select = _plain(Mode.BINARY_SELECT, "input0", "input1", "mask")

    def gen_index(self, input: Tensor, axis: int, compute_data_type: object = NOT_SET, name: str = "") -> Tensor:
        return self._pointwise(Mode.GEN_INDEX, name, compute_data_type, a=input, axis=axis)

    def relu(
        self,
        input: Tensor,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        compute_data_type: object = NOT_SET,
        name: str = "",
    ) -> Tensor:
        clips = _clips(negative_slope, lower_clip, upper_clip)
        return self._pointwise(Mode.RELU_FWD, name, compute_data_type, a=input, **clips)

    def relu_backward(
        self,
        loss: Tensor,
        input: Tensor,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        compute_data_type: object = NOT_SET,
        name: str = "",
    ) -> Tensor:
        clips = _clips(negative_slope, lower_clip, upper_clip)
        return self._pointwise(Mode.RELU_BWD, name, compute_data_type, a=loss, b=input, **clips)

    def leaky_relu(
        self, input: Tensor, negative_slope: float, compute_data_type: object = NOT_SET, name: str = ""
    ) -> Tensor:
        return self.relu(input, negative_slope, None, None, compute_data_type, name)

    def leaky_relu_backward(
        self, loss: Tensor, input: Tensor, negative_slope: float, compute_data_type: object = NOT_SET, name: str = ""
    ) -> Tensor:
        return self.relu_backward(loss, input, negative_slope, None, None, compute_data_type, name)

    def swish(
        self, input: Tensor, swish_beta: float | None = None, compute_data_type: object = NOT_SET, name: str = ""
    ) -> Tensor:
        return self._pointwise(Mode.SWISH_FWD, name, compute_data_type, a=input, swish_beta=real(swish_beta))

    def swish_backward(
        self,
        loss: Tensor,
        input: Tensor,
        compute_data_type: object = NOT_SET,
        swish_beta: float | None = None,
        name: str = "",
    ) -> Tensor:
        return self._pointwise(Mode.SWISH_BWD, name, compute_data_type, a=loss, b=input, swish_beta=real(swish_beta))
