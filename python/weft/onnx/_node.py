"""An ONNX node as a converter sees it, and the table of converters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import onnx

from weft._expression.value import Value
from weft._sizes import Size

from ._errors import UnsupportedError
from ._types import Array

# Takes the node and its inputs, with None for one that is left out.
Converter: TypeAlias = Callable[..., Value | Sequence[Value]]
_C = TypeVar("_C", bound=Converter)
_T = TypeVar("_T")

CONVERTERS: dict[str, Converter] = {}


def converts(*ops: str) -> Callable[[_C], _C]:
    def register(converter: _C) -> _C:
        CONVERTERS.update(dict.fromkeys(ops, converter))
        return converter

    return register


class Scope(Protocol):
    def known(self, value: Value) -> Array:
        """The elements of a value that decides a shape or a branch. The graph then holds only for those."""

    def sizes(self, value: Value) -> list[Size]:
        """The same as whole numbers, which stay symbolic where they are."""

    def call(self, graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        """Converts a subgraph in place."""


@dataclass(frozen=True)
class Node:
    op: str
    version: int  # of the op's schema: the last opset, up to the model's, that changed it
    attributes: Mapping[str, Any]  # with the schema's defaults, and with strings decoded
    outputs: Sequence[str]
    scope: Scope

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def choice(self, name: str, choices: Mapping[Any, _T]) -> _T:
        if self[name] not in choices:
            raise self.refusal(f"{name}={self[name]}")
        return choices[self[name]]

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and self.outputs[output] != ""

    def integers(self, value: Value | None, attribute: str = "") -> list[int]:
        """From an input, or from the attribute that older opsets have in its place. Empty without either."""
        if value is None:
            return list(self.get(attribute, []))
        return [int(each) for each in self.scope.known(value).flat]

    def sizes(self, value: Value | None, attribute: str = "") -> list[Size]:
        """As `integers`, for an op that can follow symbolic sizes."""
        return list(self.get(attribute, [])) if value is None else self.scope.sizes(value)

    def size(self, value: Value) -> Size:
        (size,) = self.scope.sizes(value)
        return size

    def integer(self, value: Value) -> int:
        return int(self.scope.known(value).item())

    def refusal(self, mode: str) -> UnsupportedError:
        return UnsupportedError(f"{self.op} with {mode}")
