"""What a converter is given. It takes the op's arguments after that, with values for tensors and sizes for integers.

Its results are cast to the types that PyTorch gives them. It may leave out the last ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import fx

from weft._expression.types import DType
from weft._expression.value import Value
from weft._expression.views import reshape
from weft._sizes import Shape

from .._types import dtype_of
from .._updates import Rows

if TYPE_CHECKING:
    from .._lowering import Lowering

aten, prims = torch.ops.aten, torch.ops.prims

_Converter = TypeVar("_Converter", bound=Callable[..., Any])

CONVERTERS: dict[Any, Callable[..., Any]] = {}  # by overload


@dataclass(frozen=True)
class Call:
    node: fx.Node
    op: Any
    lowering: "Lowering"

    @property
    def name(self) -> str:
        """Without the namespace and the overload."""
        return str(self.op.overloadpacket.__name__)

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        return dtype_of(self._result.dtype)

    @property
    def shape(self) -> Shape:
        """Likewise."""
        return self.lowering.sizes.shape(self._result.shape)

    def fold(self, value: Value) -> Value:
        return self.lowering.fold(value)

    def with_rows(self, result: Value, target: Value, values: Value, position: Value, axis: int) -> Value:
        """Notes that the result is `target` with `values` from `position` on along the axis, and returns it."""
        if target.op == "input" and values.size != 0 and values.shape != target.shape:
            self.lowering.rows[result] = Rows(target, values, reshape(position, [1]), axis)
        return result

    @property
    def _result(self) -> Any:
        result = self.node.meta["val"]
        return result[0] if isinstance(result, list | tuple) else result


def converts(*names: str) -> Callable[[_Converter], _Converter]:
    """Each name is an op of ATen, as in "relu" or "add.Tensor", or starts with "prims."."""

    def register(converter: _Converter) -> _Converter:
        for name in names:
            op, _, overload = name.removeprefix("prims.").partition(".")
            packet = getattr(prims if name.startswith("prims.") else aten, op)
            CONVERTERS[getattr(packet, overload or "default")] = converter
        return converter

    return register


def ensure_fake(op: Any, fake: Callable[..., Any]) -> None:
    """Where PyTorch cannot tell the shape of a result for dynamic dims, Dynamo would leave the op out of its graphs."""
    if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta):
        torch.library.register_fake(op, fake)


def overloads(ops: str, *names: str) -> list[str]:
    """Each of the `names` for each of the `ops`, which spaces separate."""
    return [f"{op}.{name}" for op in ops.split() for name in names]


def converter_of(op: Any) -> Callable[..., Any] | None:
    return CONVERTERS.get(op)
