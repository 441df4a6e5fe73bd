"""Building and running a graph."""

import copy
import functools
import math
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import weft
from weft.cudnn._attention import Attention
from weft.cudnn._backend import create_handle, destroy_handle, device_properties, kernel_cache, native
from weft.cudnn._enums import behavior_note, build_plan_policy, data_type, heur_mode, numerical_note
from weft.cudnn._errors import cudnnGraphNotSupportedError
from weft.cudnn._norms import Norms
from weft.cudnn._ops import Ops
from weft.cudnn._pointwise import Pointwise
from weft.cudnn._recorder import NOT_SET
from weft.cudnn._tensor import address_of
from weft.cudnn._tensor import tensor as Tensor
from weft.cudnn.datatypes import type_of

Pack = Mapping[Any, object]
_Shapes = Sequence[Sequence[int]]


def _has_other_form(tensor: Tensor, data: Any) -> bool:
    """An array of bools has a byte for each element, and another that is too small for that has a bit."""
    if not hasattr(data, "dtype"):
        return False
    if tensor.get_data_type() == data_type.BOOLEAN:
        return str(data.dtype).endswith("bool")
    return not str(data.dtype).endswith("bool") and bool(data.nbytes < math.prod(tensor.get_dim()))


def _room(workspace: object) -> int:
    """Its size in bytes. Nothing is known of that behind an address."""
    return 0 if workspace is None else int(getattr(workspace, "nbytes", sys.maxsize))


class pygraph(Pointwise, Ops, Norms, Attention):
    """A graph of cudnn-frontend's API. Its list of plans has Weft's two efforts: "quick", and then "tuned".

    Every graph shares its kernels with others and takes overrides of its shapes, whatever the options for those say.
    """

    def __init__(
        self,
        name: str = "",
        io_data_type: object = NOT_SET,
        intermediate_data_type: object = NOT_SET,
        compute_data_type: object = NOT_SET,
        handle: int | None = None,
        sm_count: int | None = None,
        sm_version: int | None = None,
        kernel_cache: kernel_cache | None = None,
        device_property: device_properties | None = None,
        is_dynamic_shape_enabled: bool = False,
        is_override_shape_enabled: bool = False,
    ) -> None:
        super().__init__()
        self._name = name
        self._io_type = type_of(io_data_type)
        self._intermediate_type = type_of(intermediate_data_type)
        self._compute_type = type_of(compute_data_type)
        self._handle = handle
        self._native = native.Graph()
        self._native.build_often(is_dynamic_shape_enabled)
        self._native.require_gpu(sm_count or 0, sm_version or 0, device_property.gpu_name if device_property else "")

    def _recorded(self) -> Any:
        self._native.record(self)
        return self._native

    def _handle_or(self, given: int | None) -> int:
        if given is None and self._handle is None:
            self._handle = create_handle()
            weakref.finalize(self, destroy_handle, self._handle)
        return given or self._handle or 0

    @functools.cached_property
    def _booleans(self) -> list[Tensor]:
        """Those in the variant pack of the built graph."""
        needed = map(self._described, self._native.needed_uids())
        return [it for it in needed if it.get_data_type() in (data_type.BOOLEAN, data_type.BYTE_BOOLEAN)]

    def _described(self, uid: int) -> Tensor:
        found = Tensor()
        self._native.describe_tensor(uid, found)
        return found

    def _memory(self, pack: Pack) -> tuple[dict[int, int], list[int]]:
        """The addresses by uid, and the uids of the booleans whose arrays have the other form than their type."""
        by_uid = {key._uid if isinstance(key, Tensor) else int(key): it for key, it in pack.items() if key is not None}
        others = [it._uid for it in self._booleans if _has_other_form(it, by_uid.get(it._uid))]
        return {uid: address_of(data) for uid, data in by_uid.items()}, others

    def validate(self) -> None:
        """Gives each tensor its uid, dims, strides and type. It needs no GPU."""
        self._recorded().validate()

    def build_operation_graph(self) -> None:
        self._recorded().build_operation_graph()
        vars(self).pop("_booleans", None)

    def create_execution_plans(self, modes: Iterable[heur_mode]) -> None:
        self._native.create_execution_plans(list(modes))

    def create_execution_plan(self, engine_id: int, knobs: Mapping[Any, int]) -> None:
        if knobs:
            raise cudnnGraphNotSupportedError("the engines have no knobs")
        self._native.create_execution_plan(engine_id)

    def check_support(self) -> None:
        """Refuses a graph that would be far slower than a fused kernel. `build_plans` builds even that."""
        self._native.check_support()

    def build_plans(self, policy: build_plan_policy = build_plan_policy.HEURISTICS_CHOICE) -> None:
        self._native.build_plans(policy)

    def build_plan_at_index(self, index: int) -> None:
        self._native.build_plan_at_index(index)

    def build(self, modes: Iterable[heur_mode] = (heur_mode.A, heur_mode.FALLBACK)) -> None:
        self.build_operation_graph()
        self.create_execution_plans(modes)
        self.check_support()
        self.build_plans()

    def select_numeric_notes(self, notes: Iterable[numerical_note]) -> Self:
        self._native.filter_notes(list(notes), [], True)
        return self

    def deselect_numeric_notes(self, notes: Iterable[numerical_note]) -> Self:
        self._native.filter_notes(list(notes), [], False)
        return self

    def select_behavior_notes(self, notes: Iterable[behavior_note]) -> Self:
        self._native.filter_notes([], list(notes), True)
        return self

    def deselect_behavior_notes(self, notes: Iterable[behavior_note]) -> Self:
        self._native.filter_notes([], list(notes), False)
        return self

    def deselect_engines(self, names: Iterable[str]) -> Self:
        self._native.deselect_engines(list(names))
        return self

    def deselect_workspace_greater_than(self, size: int) -> Self:
        self._native.limit_workspace(size)
        return self

    def get_execution_plan_count(self) -> int:
        return int(self._native.plan_count())

    def get_engine_count(self) -> int:
        return int(self._native.engine_count())

    def get_knobs_for_engine(self, engine_id: int) -> list[Any]:
        if engine_id not in range(self.get_engine_count()):
            raise RuntimeError(f"there is no engine {engine_id}")
        return []

    def get_plan_name_at_index(self, index: int) -> str:
        return str(self._native.plan_name(index))

    def get_workspace_size(self) -> int:
        return int(self._native.workspace_size(None))

    def get_workspace_size_plan_at_index(self, index: int) -> int:
        return int(self._native.workspace_size(index))

    def get_behavior_notes(self) -> list[behavior_note]:
        return [behavior_note(note) for note in self._native.behavior_notes(None)]

    def get_behavior_notes_for_plan_at_index(self, index: int) -> list[behavior_note]:
        return [behavior_note(note) for note in self._native.behavior_notes(index)]

    def execute(
        self,
        tensor_to_device_buffer: Pack,
        workspace: object,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: _Shapes | None = None,
        override_strides: _Shapes | None = None,
    ) -> None:
        """The keys are tensors or uids. The values and the workspace are arrays or addresses.

        Programs pass a workspace that suits cuDNN without asking for the size. If it is an array that is too small, the
        call takes its own from the stream's memory pool.
        """
        overrides = override_uids, override_shapes, override_strides
        self.execute_plan_at_index(tensor_to_device_buffer, workspace, -1, handle, *overrides)

    def execute_plan_at_index(
        self,
        tensor_to_device_buffer: Pack,
        workspace: object,
        index: int,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: _Shapes | None = None,
        override_strides: _Shapes | None = None,
    ) -> None:
        """An index of -1 stands for the chosen plan."""
        overrides = override_uids or (), override_shapes or (), override_strides or ()
        memory = self._memory(tensor_to_device_buffer)
        self._native.execute(
            self._handle_or(handle), *memory, address_of(workspace), _room(workspace), index, *overrides
        )

    def _fill_cuda_graph(self, handle: int, pack: Pack, workspace: object, cuda_graph: int, is_new: bool) -> None:
        if _room(workspace) < self.get_workspace_size():
            raise ValueError(f"the workspace has {_room(workspace)} bytes, and needs {self.get_workspace_size()}")
        self._native.fill_cuda_graph(handle, *self._memory(pack), address_of(workspace), int(cuda_graph), is_new)

    def populate_cuda_graph(self, handle: int, variant_pack: Pack, workspace: object, cuda_graph: int) -> None:
        self._fill_cuda_graph(handle, variant_pack, workspace, cuda_graph, True)

    def update_cuda_graph(self, handle: int, variant_pack: Pack, workspace: object, cuda_graph: int) -> None:
        self._fill_cuda_graph(handle, variant_pack, workspace, cuda_graph, False)

    def serialize(self) -> bytes:
        """The bytes hold machine code, so read only those that you trust."""
        return bytes(self._native.serialize())

    def deserialize(self, *arguments: Any) -> None:
        """Takes the data, or a handle and the data."""
        *handle, data = arguments
        self._native.deserialize(bytes(data))
        self._nodes.clear()
        self._declared.clear()
        vars(self).pop("_booleans", None)
        self._handle = handle[0] if handle and handle[0] else self._handle

    def query_tensor_attributes_of_uid(self, uid: int) -> Tensor:
        declared = next((it for it in self._declared if it._uid == uid), None)
        if declared is not None:
            return copy.copy(declared)
        self._recorded()
        return self._described(uid)

    def key(self) -> int:
        return int(self._recorded().key())

    def to_weft(self) -> weft.Graph:
        """The same computation as a Weft graph."""
        if self._nodes:
            self.validate()
        return weft.graph_from_json(self._native.to_weft())

    def weft_name(self, tensor: Tensor) -> str:
        """The tensor's name in that graph: its own, unless that is empty, shared or not allowed."""
        return str(self._native.weft_name(tensor.get_uid()))

    def __repr__(self) -> str:
        return f"{self._name}\n{self._recorded().describe()}".lstrip("\n")
