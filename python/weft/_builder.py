"""What the op families of `Graph` share: declaring inputs, and turning a method's arguments into a step."""

import copy
import numbers
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from weft import _data_type, _native
from weft._constant import Constant
from weft._custom import CustomOp
from weft._description import Description, Step
from weft._error import Error, caller, graph_error
from weft._frameworks import Array, framework_of, see
from weft._strides import is_row_major
from weft._tensor import DataType, Dim, Shape, Tensor

_DEFAULT_ALIGNMENT = 16


class Templates:
    """The input that each array stands for. It does not keep the arrays, which may be large."""

    def __init__(self, entries: Mapping[int, tuple[Callable[[], object], int]] | None = None) -> None:
        self._entries = dict(entries or {})  # by the array's `id`

    def copy(self) -> "Templates":
        return Templates(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has none of the arrays."""
        return Templates, ()

    def by_id(self) -> dict[int, int]:
        """The input for each array's `id`, which a new array may have taken since."""
        return {key: tensor_id for key, (_, tensor_id) in self._entries.items()}

    def find(self, array: object) -> int | None:
        reference, tensor_id = self._entries.get(id(array), (None, None))
        return tensor_id if reference is not None and reference() is array else None

    def add(self, array: object, tensor_id: int) -> None:
        reference: Callable[[], object]
        try:
            reference = weakref.ref(array)
        except TypeError:
            reference = lambda: array  # noqa: E731
        self._entries[id(array)] = (reference, tensor_id)

    def forget_from(self, first_id: int) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if entry[1] < first_id}


class Builder:
    _is_resizable = True  # whether a call at other sizes may take the same steps again

    def __init__(self, start: _native.Graph | dict[str, Any], custom_ops: Sequence[CustomOp] = ()) -> None:
        self._description = Description(start, custom_ops)
        self._templates = Templates()
        self._constants: dict[int, Constant] = {}
        self._identity = object()  # which plans can keep without keeping the graph
        self._next_number = 0  # for the name of an unnamed input

    def __copy__(self) -> Self:
        """A graph that changes on its own. Nothing writes to the constants, so they are shared."""
        other = object.__new__(type(self))
        vars(other).update(self.__getstate__(), _identity=object(), _constants={**self._constants})
        other._description, other._templates = copy.copy(self._description), self._templates.copy()
        return other

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def _graph(self) -> _native.Graph:
        return self._description.graph

    def _changed(self) -> None:
        """Called after each step."""

    def tensor(
        self,
        name: str | None = None,
        dim: Shape = (),
        *,
        data_type: DataType | None = None,
        layout: Literal["row_major", "channels_last"] = "row_major",
        stride: Shape | None = None,
        alignment: int = _DEFAULT_ALIGNMENT,
    ) -> Tensor:
        """Declares an input. Its type is the graph's I/O type unless given, or else f32.

        It is dense in `layout` unless `stride` is given, in elements. Without a name it is called as in "input_0".
        """
        return self._one("tensor", {**locals(), "name": self._unused_name() if name is None else name})

    def tensor_like(self, template: Array, name: str | None = None) -> Tensor:
        """The input with an array's type, dims and strides. Ops call this for each array that they are given.

        The same array again is the same input. Its values are not read.
        """
        known = self._templates.find(template)
        if known is not None:
            return Tensor(self, known) if name is None else Tensor(self, known).set_name(name)
        return self._declare_template(template, name, "the template")

    def constant(self, value: Array, name: str | None = None) -> Tensor:
        """An input whose value never changes, so calls leave it out. It may be on the host or on a GPU.

        The graph keeps a copy of `value` as it is now, on the host. A plan computes ahead all that depends on constants
        alone.
        """
        try:
            constant = self._snapshot(value, "the constant")
        except Error as error:
            raise graph_error(str(error)) from None
        tensor = self._declare_like(constant.view(), name, _DEFAULT_ALIGNMENT)
        self._constants[tensor._id] = constant
        return tensor

    def range(self, name: str, min: int, max: int) -> Dim:
        """Declares a size that may be anything from `min` to `max`. The same call again gives the same range."""
        self._add("range", locals())
        return Dim(self, ("range", name, int(min), int(max)))

    def _snapshot(self, value: Array, what: str) -> Constant:
        return Constant.of(value, what)

    def _unused_name(self) -> str:
        while self._graph.has_tensor_named(name := f"input_{self._next_number}"):
            self._next_number += 1
        return name

    @staticmethod
    def _see(array: object, what: str) -> _native.View:
        try:
            return see(array, what)[1]
        except Error as error:
            raise graph_error(str(error)) from None

    def _declare_like(self, view: _native.View, name: str | None, alignment: int) -> Tensor:
        stride = None if is_row_major(view.dims, view.strides) else view.strides
        return self.tensor(name, view.dims, data_type=view.data_type, stride=stride, alignment=alignment)

    def _declare_template(self, template: object, name: str | None, what: str) -> Tensor:
        view = self._see(template, what)
        tensor = self._declare_like(view, name, view.alignment)
        self._templates.add(template, tensor._id)
        return tensor

    def _encode(self, value: object, step: str, key: str, declared: list[int] | None = None) -> object:
        """An argument as python/src/arguments.hpp reads it, which also refuses one of the wrong kind.

        `declared` gets the id of each new input.
        """
        if value is None or isinstance(value, bool):
            return value
        if key.endswith("data_type"):
            try:
                return _data_type.data_type.of(value).value
            except Error as error:
                raise graph_error(f"{step}: {error}") from None
        if isinstance(value, Tensor | Dim):
            if value._builder is not self:
                what = f'tensor "{value.name}"' if isinstance(value, Tensor) else "a Dim"
                raise graph_error(f"{step}: {what} belongs to another graph")
            return ("tensor", value._id) if isinstance(value, Tensor) else value._formula
        if isinstance(value, list | tuple | range):
            return [self._encode(item, step, key, declared) for item in value]
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if declared is None or framework_of(value) is None:
            return value
        known = self._templates.find(value)
        if known is None:
            known = self._declare_template(value, None, f"{step}: {key}")._id
            declared.append(known)
        return ("tensor", known)

    def _add(self, step: str, arguments: Mapping[str, object]) -> tuple[Any, ...]:
        """Takes a step with a method's `locals()`, and returns its tensors. If it raises, nothing has changed."""
        length, next_number = len(self._description), self._next_number
        declared: list[int] = []
        try:
            op = str(arguments["mode"]) if step == "pointwise" else step
            encoded = {key: self._encode(it, op, key, declared) for key, it in arguments.items() if key != "self"}
            results = self._description.take(Step(step, encoded, *caller()))
        except BaseException:
            if declared:
                self._description.truncate(length)
                self._templates.forget_from(declared[0])
                self._next_number = next_number
            raise
        self._changed()
        return tuple(None if result is None else Tensor(self, result) for result in results)

    def _one(self, step: str, arguments: Mapping[str, object]) -> Tensor:
        """The same for a step with one result."""
        result: Tensor = self._add(step, arguments)[0]
        return result
