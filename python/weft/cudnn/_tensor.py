"""A tensor's attributes, which may change until its graph is validated."""

from collections.abc import Iterable
from typing import Any, Self

from weft.cudnn._enums import data_type, tensor_reordering
from weft.cudnn.datatypes import type_of


def address_of(data: Any) -> int:
    """Of the first element of an array. An integer is an address already, and None is null."""
    if data is None or isinstance(data, int):
        return data or 0
    if hasattr(data, "data_ptr"):
        return int(data.data_ptr())
    interface = getattr(data, "__cuda_array_interface__", None) or getattr(data, "__array_interface__", None)
    if interface is None:
        raise TypeError(f"a {type(data).__name__} is neither an array nor an address")
    return int(interface["data"][0])


class tensor:
    """Each setter returns the tensor."""

    def __init__(self) -> None:
        self._uid = -1
        self._name = ""
        self._type = data_type.NOT_SET
        self._dim: list[int] = []
        self._stride: list[int] = []
        self._alignment = 16
        self._is_virtual = False
        self._is_on_host = False
        self._value: float | None = None
        self._is_constant = False
        self._reordering = tensor_reordering.NONE
        self._vector = (1, -1)
        self._offsets: tensor | None = None
        self._offset_factor = 1

    def _with(self, **attributes: object) -> Self:
        vars(self).update(attributes)
        return self

    def _learn(
        self, uid: int, name: str, element: int, dim: list[int], stride: list[int], is_virtual: bool, is_on_host: bool
    ) -> None:
        """The extension module calls this."""
        self._with(_uid=uid, _name=name, _type=data_type(element), _dim=dim, _stride=stride)
        self._with(_is_virtual=is_virtual, _is_on_host=is_on_host)

    def set_uid(self, uid: int) -> Self:
        return self._with(_uid=int(uid))

    def set_name(self, name: str) -> Self:
        return self._with(_name=name)

    def set_data_type(self, data_type: object = data_type.NOT_SET) -> Self:
        return self._with(_type=type_of(data_type))

    def set_dim(self, dim: Iterable[int]) -> Self:
        return self._with(_dim=[int(size) for size in dim])

    def set_stride(self, stride: Iterable[int]) -> Self:
        return self._with(_stride=[int(step) for step in stride])

    def set_alignment(self, alignment: int) -> Self:
        return self._with(_alignment=alignment)

    def set_is_virtual(self, is_virtual: bool) -> Self:
        return self._with(_is_virtual=bool(is_virtual))

    def set_output(self, is_output: bool) -> Self:
        return self.set_is_virtual(not is_output)

    def set_is_pass_by_value(self, is_pass_by_value: bool) -> Self:
        return self._with(_is_on_host=bool(is_pass_by_value))

    def set_reordering_type(self, reordering: tensor_reordering) -> Self:
        return self._with(_reordering=reordering)

    def set_vector_count_and_dimension(self, count: int, dimension: int) -> Self:
        return self._with(_vector=(count, dimension))

    def set_ragged_offset(self, offsets: "tensor | None") -> Self:
        return self._with(_offsets=offsets)

    def set_ragged_offset_multiplier(self, factor: int) -> Self:
        return self._with(_offset_factor=factor)

    def get_uid(self) -> int:
        return max(self._uid, 0)

    def get_name(self) -> str:
        return self._name

    def get_data_type(self) -> data_type:
        return self._type

    def get_dim(self) -> list[int]:
        return list(self._dim)

    def get_stride(self) -> list[int]:
        return list(self._stride)

    def get_alignment(self) -> int:
        return self._alignment

    def get_is_virtual(self) -> bool:
        return self._is_virtual

    def get_is_pass_by_value(self) -> bool:
        return self._is_on_host

    def get_has_compile_time_constant(self) -> bool:
        return self._is_constant

    def get_vector_count(self) -> int:
        return self._vector[0]

    def get_vector_dimension(self) -> int:
        return self._vector[1]

    def get_reordering_type(self) -> tensor_reordering:
        return self._reordering

    def __repr__(self) -> str:
        return f"tensor({self._name!r}, {self._type.name}, dim={self._dim}, stride={self._stride})"
