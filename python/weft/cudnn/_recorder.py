"""Notes calls as nodes. Their ports and settings have the names that include/weft/frontend gives a meaning."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from weft._frameworks import HOST, see
from weft.cudnn._enums import data_type, scalar_type, tensor_reordering
from weft.cudnn._tensor import tensor as Tensor
from weft.cudnn.datatypes import type_of

NOT_SET = data_type.NOT_SET


@dataclass
class Node:
    op: str
    name: str
    compute_type: data_type
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor | None]
    integers: dict[str, list[int]]
    reals: dict[str, float]


def result(op: str, port: str) -> Tensor:
    return Tensor().set_name(f"{op}::{port}").set_is_virtual(True)


def real(number: float | None) -> float | None:
    return None if number is None else float(number)


def by_name(op: str, parameters: Sequence[str], positional: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """All of a call's arguments as keywords."""
    given = dict(zip(parameters, positional, strict=False), **named)
    if len(given) != len(positional) + len(named):
        raise TypeError(f"{op} takes {', '.join(parameters)}, each only once")
    return given


class Recorder:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._declared: list[Tensor] = []  # even those that no node has

    def _add(
        self,
        op: str,
        name: str,
        compute_type: object,
        ports: Iterable[str | None],
        given: Mapping[str, Tensor | None] | None = None,
        /,
        **fields: object,
    ) -> list[Any]:
        """Returns a result for each port, or None for None. `given` has the results that the caller has made.

        A field is an input, a float, or integers. One that is None or False is left out.
        """
        node = Node(op, name, type_of(compute_type), {}, dict(given or {}), {}, {})
        for key, value in fields.items():
            if isinstance(value, Tensor):
                node.inputs[key] = value
            elif isinstance(value, float):
                node.reals[key] = value
            elif isinstance(value, list | tuple):
                node.integers[key] = [int(each) for each in value]
            elif value is not None and value is not False:
                if hasattr(value, "shape") and value.shape != ():
                    raise TypeError(f"{op}: {key} must be a tensor of the graph: see tensor_like")
                node.integers[key] = [int(value)]  # type: ignore[call-overload]
        results = [port and node.outputs.setdefault(port, result(name, port)) for port in ports]
        self._nodes.append(node)
        return results

    def _one(self, op: str, name: str, compute_type: object, port: str, /, **fields: object) -> Tensor:
        yielded: Tensor = self._add(op, name, compute_type, [port], **fields)[0]
        return yielded

    def tensor(
        self,
        dim: Iterable[int],
        stride: Iterable[int],
        data_type: object = NOT_SET,
        is_virtual: bool = False,
        is_pass_by_value: bool = False,
        ragged_offset: Tensor | None = None,
        reordering_type: tensor_reordering = tensor_reordering.NONE,
        name: str = "",
        uid: int = -1,
    ) -> Tensor:
        made = Tensor().set_dim(dim).set_stride(stride).set_data_type(data_type).set_name(name).set_uid(uid)
        made.set_is_virtual(is_virtual).set_is_pass_by_value(is_pass_by_value)
        self._declared.append(made)
        return made.set_ragged_offset(ragged_offset).set_reordering_type(reordering_type)

    def tensor_like(self, input: Any, name: str = "") -> Tensor:
        """Like a tensor of a graph, or like an array. One on the host is passed by value."""
        if isinstance(input, Tensor):
            self._declared.append(copy.copy(input).set_uid(-1).set_name(name))
            return self._declared[-1]
        if hasattr(input, "data_ptr"):  # DLPack lacks some of PyTorch's types
            return self.tensor(input.shape, input.stride(), input.dtype, is_pass_by_value=input.is_cpu, name=name)
        view = see(input, "the template")[1]
        return self.tensor(view.dims, view.strides, view.data_type, is_pass_by_value=view.device == HOST, name=name)

    def tensor_scalar(self, value: float, scalar_type: scalar_type = scalar_type.RUNTIME_PARAM) -> Tensor:
        """A scalar that needs no entry in the variant pack. Both kinds become numbers in the plan."""
        whole = data_type.INT32 if -(2**31) <= value < 2**31 else data_type.INT64
        made = self.tensor([1], [1], whole if isinstance(value, int) else data_type.FLOAT, is_pass_by_value=True)
        return made._with(_value=value, _is_constant=scalar_type.name == "COMPILE_TIME_CONST")
