"""The description of a computation."""

import os
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import Any, NamedTuple, Self, Unpack

from weft import _native
from weft._builder import Builder
from weft._custom import CustomOp, checked_ops, natives_of
from weft._data_type import data_type
from weft._error import Error, caller, checked_path, checked_text, graph_error
from weft._frameworks import Array
from weft._generated.ops import Ops
from weft._handle import Handle
from weft._options import CompileOptions
from weft._picture import graph_to_dot, render_dot
from weft._plan import Plan, compiled
from weft._report import Support
from weft._runner import Runner
from weft._signature import Sizes
from weft._tensor import DataType, Tensor


class Range(NamedTuple):
    """A size that is left open until a graph runs. Both bounds belong to it."""

    name: str
    min: int
    max: int


class Graph(Ops):
    """A computation. Add ops, mark the results that you want with `set_output`, and call it.

    Ops take the graph's own tensors, or arrays of PyTorch, NumPy, CuPy or JAX as templates for inputs. A call that
    breaks a rule raises `Error` and leaves the graph as it was. The end of a `with` block validates it.
    """

    _runner: Runner | None = None  # for calls, until the graph changes

    def __init__(
        self,
        *,
        io_data_type: DataType | None = None,
        intermediate_data_type: DataType | None = None,
        compute_data_type: DataType | None = None,
        allow_tf32: bool = False,
        allow_tf32_convolutions: bool = False,
    ) -> None:
        """
        Args:
            io_data_type: The type of float results, and of declared inputs that name none. Without it, results follow
                their data.
            intermediate_data_type: The least precision of values inside a fused step. They have the compute type, so
                only f64 changes anything. A tensor between steps has its own type: see `Tensor.set_data_type`.
            compute_data_type: The least precision of float arithmetic, which is never below f32.
            allow_tf32: Whether matmuls and convolutions on f32 may run as TF32.
            allow_tf32_convolutions: The same for convolutions alone.
        """
        given = (io_data_type, intermediate_data_type, compute_data_type)
        try:
            io, intermediate, compute = (None if dtype is None else data_type.of(dtype) for dtype in given)
        except Error as error:
            raise graph_error(f"Graph: {error}") from None
        compute = intermediate if intermediate == data_type.DOUBLE else compute
        options = {"io_data_type": io, "compute_data_type": compute, "allow_tf32": allow_tf32}
        super().__init__(options | {"allow_tf32_convolutions": allow_tf32_convolutions or None})

    @classmethod
    def _loaded(cls, native: _native.Graph, custom_ops: Sequence[CustomOp]) -> Self:
        graph = cls.__new__(cls)
        Builder.__init__(graph, native, custom_ops)
        return graph

    def _changed(self) -> None:
        self._runner = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_runner": None}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        if kind is None:
            self.validate()

    def __call__(self, *tensors: Any, handle: Handle | None = None, sizes: Sizes | None = None) -> Any:
        """Runs the graph, and returns its output, or a tuple of them, in the framework of the arguments.

        CUDA arrays run on the GPU, on their framework's current stream, and host arrays on the CPU reference. The first
        sizes get an exact plan, and all others share one with ranges where they can.

        Args:
            tensors: The `inputs` in their order, or in any order if each fits only one. Or a single dict, whose keys
                are tensors, names, ports or PyTorch's templates; it may also give the arrays for outputs. An input of
                one element may be a number, or be on the host.
            sizes: Of the ranges that no axis of an input equals.
        """
        runner = self._runner
        if runner is None:
            runner = self._runner = Runner(self, {})
        return runner.call(tensors, handle, sizes)

    def compile(self, **options: Unpack[CompileOptions]) -> Plan:
        """Plans the graph for a GPU now, with the options that `CompileOptions` lists."""
        return compiled(self, options)

    def query_support(self, op: str | None = None, **options: Unpack[CompileOptions]) -> Support:
        """Whether a fast kernel takes the op with this name, or every op. It compiles nothing, and never raises."""
        try:
            runner = Runner(self, options)
            return runner.compiler.support(op or "", runner.use_gpu())
        except Error as error:
            return Support(False, "", str(error))

    def validate(self) -> None:
        """Raises unless the graph is complete. Calling and compiling do this themselves."""
        self._graph.validate()

    @property
    def inputs(self) -> list[Tensor]:
        """What a call takes, in the order of their first use or declaration. Constants are not among them."""
        return [Tensor(self, tensor_id) for tensor_id in self._graph.inputs() if tensor_id not in self._constants]

    @property
    def outputs(self) -> list[Tensor]:
        """What a call returns, in the order of their ops. An input that is updated in place is not among them."""
        return [Tensor(self, tensor_id) for tensor_id in self._graph.outputs()]

    @property
    def constants(self) -> dict[str, Array]:
        """Copies of the values that `constant` was given, by name. NumPy's are read-only."""
        return {Tensor(self, key).name: value.array() for key, value in self._constants.items()}

    @property
    def ranges(self) -> list[Range]:
        """In the order of their declaration."""
        return [Range(*fields) for fields in self._graph.ranges()]

    def find(self, name: str) -> Tensor | None:
        """The tensor that has this name."""
        found = self._graph.find(checked_text(name, "a name"))
        return None if found is None else Tensor(self, found)

    def port(self, name: str) -> Tensor:
        """The result at a port, as in "attention::dBias". It reaches the rarer ones, which methods do not return."""
        return Tensor(self, self._graph.port(checked_text(name, "a port"), *caller()))

    def to_json(self) -> str:
        """The text that `save` writes."""
        return self._graph.to_json()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph for `load_graph`, here or in C++. The file holds no data, so constants become inputs."""
        self._graph.save(checked_path(path))

    def to_dot(self) -> str:
        """A Graphviz picture."""
        return graph_to_dot(self._graph)

    def __str__(self) -> str:
        """A line for each range, input, op and output."""
        return self._graph.describe()

    def _repr_svg_(self) -> str | None:
        return render_dot(self.to_dot())

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(str(self))


def load_graph(path: str | os.PathLike[str], custom_ops: Iterable[CustomOp] = ()) -> Graph:
    """Reads what `Graph.save`, or `save_graph` in C++, wrote. It runs only at the sizes or ranges that were saved.

    The custom ops that it names must be among `custom_ops`.
    """
    ops = checked_ops(custom_ops)
    return Graph._loaded(_native.Graph.load(checked_path(path), natives_of(ops)), ops)


def graph_from_json(text: str, custom_ops: Iterable[CustomOp] = ()) -> Graph:
    """Reads what `Graph.to_json` returned."""
    ops = checked_ops(custom_ops)
    return Graph._loaded(_native.Graph.from_json(checked_text(text, "the JSON"), natives_of(ops)), ops)
