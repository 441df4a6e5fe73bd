"""The caller's own kernel, as an op that any graph can hold."""

import dataclasses
import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Self

from weft import _data_type, _native
from weft._error import Error, checked_text
from weft._lending import BORROWERS, Borrower, Memory, copy_in, copy_out

# Native graphs and plans know an op by its number. The Python objects that own them keep the op alive.
_ops: "weakref.WeakValueDictionary[int, CustomOp]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def op_numbered(number: int) -> "CustomOp":
    return _ops[number]


def _naturals(values: Any, bits: int, what: str) -> tuple[int, ...]:
    try:
        numbers = tuple(map(operator.index, values))
        if all(0 <= it < 1 << bits for it in numbers):
            return numbers
    except TypeError:
        pass
    raise Error(f"{what} must be a sequence of integers from 0 to 2^{bits} - 1, not {values!r}")


@dataclasses.dataclass(frozen=True, init=False)
class TensorType:
    """What a custom op's `infer` gets for each input, and returns for each result."""

    data_type: _data_type.data_type
    dims: tuple[int, ...]

    def __init__(self, data_type: object, dims: Iterable[int]) -> None:
        vars(self).update(data_type=_data_type.data_type.of(data_type), dims=_naturals(dims, 63, "dims"))


class CustomOp:
    """A kernel of yours, for `Graph.custom`. Threads that share a graph call its functions at the same time.

    It never changes, so its copy is itself. A pickle holds its functions as `pickle` holds any, by their names.
    """

    def __init__(
        self,
        name: str,
        *,
        infer: Callable[..., TensorType | Sequence[TensorType]] | None = None,
        enqueue: Callable[..., object] | None = None,
        host: Callable[..., object] | None = None,
        updates: Sequence[int] = (),
        workspace: Callable[..., int] | None = None,
        framework: Literal["torch", "cupy"] = "torch",
        capturable: bool = False,
    ) -> None:
        """
        Args:
            name: Of letters, digits, "_" and ".". Saved files hold it in place of the functions.
            infer: Takes a `TensorType` for each input, and returns one for each result. It raises to refuse the inputs,
                and gives the same answer whenever it is asked. Without it there are no results but the updated inputs.
            enqueue: For the GPU. It takes an array for each input and then for each result, which hold only during the
                call, and enqueues work that writes the results on the framework's current stream.
            host: For the CPU reference. It does the same on NumPy's arrays.
            updates: The positions of the inputs that it changes in place.
            workspace: Takes what `infer` takes, and returns the bytes of scratch memory. `enqueue` and `host` then get
                the keyword `workspace`, an array of that many int8.
            framework: Whose arrays and current stream `enqueue` has. Triton takes PyTorch's.
            capturable: Promises that `enqueue` allocates nothing, waits for nothing, and enqueues the same work
                whenever it gets the same arrays. Weft may then replay that work in a CUDA graph, and not call it.
        """
        functions = {"infer": infer, "enqueue": enqueue, "host": host, "workspace": workspace}
        lead = f'custom op "{checked_text(name, "the name of a custom op")}"'
        for key, function in functions.items():
            if function is not None and not callable(function):
                raise Error(f"{lead}: {key} must be a function, not {type(function).__name__}")
        if checked_text(framework, f"{lead}: framework") not in BORROWERS:
            raise Error(f"{lead}: framework must be one of {', '.join(BORROWERS)}, not {framework!r}")
        self._name, self._framework, self._capturable = name, framework, bool(capturable)
        self._infer, self._enqueue, self._host, self._workspace = infer, enqueue, host, workspace
        self._updates = _naturals(updates, 31, f"{lead}: updates")
        number = next(_numbers)
        self._native = _native.CustomOp.create(name, number, enqueue is not None, host is not None, self._updates)
        _ops[number] = self

    @property
    def name(self) -> str:
        return self._name

    @property
    def capturable(self) -> bool:
        return self._capturable

    def __repr__(self) -> str:
        return f"CustomOp({self._name!r})"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        keys = ("infer", "enqueue", "host", "updates", "workspace", "framework", "capturable")
        return functools.partial(CustomOp, self._name, **{key: getattr(self, f"_{key}") for key in keys}), ()

    # python/src/custom.cpp calls the next three.

    def _ask(self, inputs: Sequence[tuple[str, Sequence[int]]]) -> tuple[list[tuple[str, Sequence[int]]], int]:
        types = [TensorType(*it) for it in inputs]
        answer = () if self._infer is None else self._infer(*types)
        results = answer if isinstance(answer, list | tuple) else [answer]
        declared: list[tuple[str, Sequence[int]]] = []
        for result in results:
            if not isinstance(result, TensorType):
                raise Error(f"infer must return a weft.TensorType or a list of them, not {answer!r}")
            declared.append((result.data_type.value, result.dims))
        return declared, self._workspace_size(types)

    def _run_on_gpu(self, inputs: list[Any], results: list[Any], workspace: int, stream: int) -> None:
        assert self._enqueue is not None
        borrower, device = self._borrower, _native.current_device()
        tensors = [Memory(*it) for it in inputs + results]
        scratch = self._scratch(tensors[: len(inputs)], workspace)
        with borrower.on_stream(stream, device):
            arrays = [borrower.array(it, device) for it in tensors]
            self._enqueue(*arrays, **{key: borrower.array(it, device) for key, it in scratch.items()})

    def _run_on_host(self, inputs: list[Any], results: list[Any], workspace: int, _stream: int) -> None:
        assert self._host is not None
        tensors = [Memory(*it) for it in inputs + results]
        scratch = self._scratch(tensors[: len(inputs)], workspace)
        written = [*self._updates, *range(len(inputs), len(tensors))]
        arrays = [copy_in(it, at in written) for at, it in enumerate(tensors)]
        self._host(*arrays, **{key: copy_in(it, True) for key, it in scratch.items()})
        for at in written:
            copy_out(arrays[at], tensors[at])

    @functools.cached_property
    def _borrower(self) -> Borrower:
        """Only a run on the GPU imports the framework."""
        return BORROWERS[self._framework]()

    def _workspace_size(self, types: Iterable[TensorType]) -> int:
        size: Any = 0 if self._workspace is None else self._workspace(*types)
        if not hasattr(size, "__index__") or not 0 <= size < 1 << 63:
            raise Error(f"workspace must return a number of bytes, not {size!r}")
        return operator.index(size)

    def _scratch(self, inputs: Sequence[Memory], address: int) -> dict[str, Memory]:
        """The keywords of a call."""
        if self._workspace is None:
            return {}
        size = self._workspace_size(TensorType(it.element, it.dims) for it in inputs)
        return {"workspace": Memory(address if size else 0, "i8", [size], [1])}


def checked_ops(ops: Iterable[CustomOp]) -> tuple[CustomOp, ...]:
    """A loader's `custom_ops`."""
    if isinstance(ops, Iterable):
        listed = tuple(ops)
        if all(isinstance(it, CustomOp) for it in listed):
            return listed
    raise Error(f"custom_ops must be a list of weft.CustomOp, not {ops!r}")


def natives_of(ops: Iterable[CustomOp]) -> list[_native.CustomOp]:
    return [op._native for op in ops]


def used_by(graph: _native.Graph, ops: Iterable[CustomOp]) -> tuple[CustomOp, ...]:
    names = set(graph.custom_ops())
    return tuple(op for op in ops if op.name in names)
