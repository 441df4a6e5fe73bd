"""An ONNX node as a converter sees it, and the table of converters."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import onnx

from weft._expression.value import Value
from weft._sizes import Size

from ._errors import LimitError, UnsupportedError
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


@dataclass(frozen=True)
class Contrib:
    """What the importer knows of an op of ONNX Runtime, for which ONNX has no schema."""

    defaults: Mapping[str, Any]  # of each attribute that the converter accounts for
    input_count: int | None  # None for any number


CONTRIB: dict[str, Contrib] = {}


def converts_contrib(*ops: str, domain: str = "com.microsoft.", **defaults: Any) -> Callable[[_C], _C]:
    def register(converter: _C) -> _C:
        names, parameters = [domain + op for op in ops], inspect.getfullargspec(converter)
        contrib = Contrib(defaults, None if parameters.varargs else len(parameters.args) - 1)
        CONTRIB.update(dict.fromkeys(names, contrib))
        return converts(*names)(converter)

    return register


class Seeds(NamedTuple):
    """The i64 inputs that a graph gains from random ops."""

    random_seed: Value  # new in each run
    run_index: Value  # how often the model has run, for ops that have their own seed


class Scope(Protocol):
    @property
    def shares_caches(self) -> bool:
        """Whether the caller lets attention write into the caches that it gives."""

    @property
    def real_forms(self) -> dict[Value, Value]:
        """For sums of bytes in i32, the same in f32, which are faster. A cast to a float takes those."""

    def is_known(self, value: Value) -> bool:
        """Whether its elements can be had without a run."""

    def known(self, value: Value) -> Array:
        """The elements of a value that decides a shape or a branch. The graph then holds only for those."""

    def sizes(self, value: Value) -> list[Size]:
        """The same as whole numbers, which stay symbolic where they are."""

    def count(self, value: Value, most: Size | None, identity: Hashable) -> Size:
        """A size up to `most` that the op computes from data. Counts with one `identity` are equal."""

    def seeds(self) -> tuple[Seeds, int]:
        """With a number that no other node has."""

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

    def refuse_given(self, **given: object) -> None:
        """For the inputs and attributes that a converter cannot honour."""
        if names := [name for name, each in given.items() if each]:
            raise UnsupportedError(*(f"{self.op} with {name}" for name in names))

    def refusal(self, mode: str) -> UnsupportedError:
        return UnsupportedError(f"{self.op} with {mode}")

    def limit(self, mode: str) -> LimitError:
        return LimitError(f"{self.op} with {mode}")
