"""Custom ops on the reference, and on the GPU through PyTorch's and CuPy's own functions."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weft
from weft._frameworks import HOST
from weft._lending import Memory, TorchBorrower


def same(x, *_):
    return x


def copy_into(x, y):
    y[...] = x


def halves(x):
    if x.dims[0] % 2:
        raise ValueError("the first axis must be even")
    return [weft.TensorType(x.data_type, (x.dims[0] // 2, *x.dims[1:]))] * 2


def split(x, top, bottom):
    top[...], bottom[...] = x[: len(top)], x[len(top) :]


def swap(a, b, old_a, *, workspace):
    assert workspace.shape == (a.nbytes,) and workspace.itemsize == 1
    workspace[...] = 0
    old_a[...] = a
    a[...] = b
    b[...] = old_a


def bytes_of(a, _b):
    return int(np.prod(a.dims)) * a.data_type.numpy.itemsize


# Assignment means the same in NumPy, PyTorch and CuPy.
COPY = weft.CustomOp("copy", infer=same, enqueue=copy_into, host=copy_into)
HALVE = weft.CustomOp("halve", infer=halves, enqueue=split, host=split)
SWAP = weft.CustomOp("swap", infer=same, enqueue=swap, host=swap, updates=[1, 0], workspace=bytes_of)


def difference_of_halves(x=None):
    """Without `x` the rows are ranged."""
    with weft.Graph() as graph:
        x = graph.tensor("x", [2 * graph.range("pairs", 1, 8), 4]) if x is None else x
        graph.sub(*graph.custom(HALVE, [graph.relu(x)])).set_output()
    return graph


def check_difference(found, x):
    top, bottom = np.split(np.maximum(x, 0), 2)
    np.testing.assert_array_equal(found, top - bottom)


def alone(op, x):
    with weft.Graph() as graph:
        graph.custom(op, [x]).set_output()
    return graph


@pytest.mark.parametrize("element", weft.data_type)
@pytest.mark.parametrize("dims", [(3, 5), (), (0, 2)])
def test_the_host_function_gets_each_type_and_may_keep_its_arrays(random, element, dims):
    seen = []

    def host(x, y):
        seen.append(x)
        y[...] = x

    x = np.asarray(random(*dims[::-1]) * 9).astype(element.numpy).T
    found = alone(weft.CustomOp("keep", infer=same, host=host), x)(x)
    for array in (found, *seen):
        assert (array.dtype, array.shape, array.tobytes()) == (x.dtype, x.shape, x.tobytes())
    assert len(seen) == 1 and not seen[0].flags.writeable


@pytest.mark.parametrize("element", weft.data_type)
def test_pytorch_borrows_each_type_without_a_copy(torch, element):
    array = np.arange(24).reshape(4, 6).astype(element.numpy)
    tensor = TorchBorrower().array(Memory(array.ctypes.data, element, [3, 4], [2, 6]), HOST)
    assert weft.data_type.of(tensor.dtype) == element and tensor.data_ptr() == array.ctypes.data
    np.testing.assert_array_equal(tensor.double(), array[:, ::2].T.astype(np.float64))
    assert TorchBorrower().array(Memory(array.ctypes.data, element, [], []), HOST).shape == ()
    assert TorchBorrower().array(Memory(0, element, [0, 2], [2, 1]), HOST).shape == (0, 2)


def test_other_sizes_ranges_and_functions(random):
    @weft.function
    def function(g, x):
        return g.sub(*g.custom(HALVE, [g.relu(x)]))

    resized, ranged = difference_of_halves(random(6, 4)), difference_of_halves()
    for rows in (6, 2, 16):
        x = random(rows, 4)
        for found in (resized(x), ranged(x, sizes={"pairs": rows // 2}), function(x)):
            check_difference(found, x)
    assert "halve" in str(resized) and "custom halve" in resized.to_dot()


def test_updates_and_a_workspace(torch, device, launches):
    a, b = torch.randn(4, 6, device=device), torch.randn(6, 8, device=device)[:, ::2].T
    with weft.Graph() as graph:
        new_b, new_a, old_a = graph.custom(SWAP, [a, b])
        graph.sub(graph.add(old_a, new_b), new_a).set_output()
    for found in launches(lambda: graph(a, b), a):
        torch.testing.assert_close(found, 2 * b - a)
    before = a.clone(), b.clone()
    graph(a, b)
    torch.testing.assert_close((b, a), before)


def test_an_update_needs_no_result():
    def count(total):
        total += 1

    total = np.zeros(2, np.int64)
    with weft.Graph() as graph:
        graph.custom(weft.CustomOp("count", host=count, updates=[0]), [total])
    with ThreadPoolExecutor(4) as pool:
        totals = [np.full(2, it) for it in range(8)]
        assert list(pool.map(graph, totals)) == [()] * 8
    assert [it[1] for it in totals] == [*range(1, 9)]


def test_copies_pickles_and_files(random, tmp_path):
    x = random(6, 4)
    graph = difference_of_halves(x)
    graph.save(tmp_path / "graph.json")
    unused = weft.CustomOp("unused", infer=lambda it: it)  # which could not be pickled
    loaded = weft.load_graph(tmp_path / "graph.json", custom_ops=[unused, HALVE])
    for each in (graph, loaded, weft.graph_from_json(graph.to_json(), [HALVE])):
        for other in (each, copy.deepcopy(each), pickle.loads(pickle.dumps(each))):
            check_difference(other(x), x)
    assert copy.deepcopy(HALVE) is HALVE
    with pytest.raises(weft.Error, match='"halve" was not given to the loader'):
        weft.load_graph(tmp_path / "graph.json")
    with pytest.raises(weft.Error, match="custom_ops must be a list"):
        weft.load_graph(tmp_path / "graph.json", HALVE)


def test_a_graph_keeps_its_op_and_a_cycle_is_collected(random):
    class Layer:
        def __init__(self):
            self.graph = alone(weft.CustomOp("double", infer=same, host=self.double), x)

        def double(self, x, y):
            y[...] = 2 * x

    x = random(3)
    layer = Layer()
    graph, reference = layer.graph, weakref.ref(layer)
    del layer
    gc.collect()
    np.testing.assert_array_equal(graph(x), 2 * x)
    del graph
    gc.collect()
    assert reference() is None


def test_an_exception_names_the_op_and_is_the_cause(random):
    def refused(call, pattern, kind):
        with pytest.raises(weft.Error, match=pattern) as caught:
            call()
        assert type(caught.value.__cause__) is kind and caught.value.__cause__.__traceback__ is not None

    def fail(x, y):
        raise fault

    odd = "halve: ValueError: the first axis must be even"
    refused(lambda: difference_of_halves(random(3, 4)), f"^test_custom_ops.py:.*{odd}", ValueError)
    refused(lambda: difference_of_halves(random(6, 4))(random(3, 4)), odd, ValueError)
    graph = weft.Graph()
    refused(lambda: graph.custom(HALVE, [graph.tensor("x", [graph.range("rows", 1, 8)])]), odd, ValueError)

    x, fault = random(3), KeyError("a\x1b\nb")
    graph = alone(weft.CustomOp("broken", infer=same, host=fail), x)
    refused(lambda: graph(x), '^custom op "broken": KeyError', KeyError)
    fault = OSError("a\x1b\nb")
    refused(lambda: graph(x), r"OSError: a\\x1b$", OSError)
    fault = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        graph(x)
    with pytest.raises(weft.Error) as caught:
        graph(x, x)
    assert caught.value.__cause__ is None


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"name": "my op"}, "its name must be of letters"),
        ({"name": 3}, "must be a string"),
        ({"host": 3}, "host must be a function"),
        ({"framework": "jax"}, "framework must be one of torch, cupy"),
        ({"updates": [-1]}, "updates must be a sequence of integers"),
        ({"updates": [1]}, "op updates input 1, but is given 1"),
        ({"infer": None}, "op must have 1 to 16 results"),
        ({"infer": lambda x: x.dims}, "op: infer must return a weft.TensorType"),
        ({"infer": lambda x: weft.TensorType("f32", [1.5])}, "op: dims must be a sequence of integers"),
        ({"infer": lambda x: weft.TensorType(np.uint16, [1])}, "op: Weft has no data type"),
        ({"infer": lambda x: weft.TensorType("f32", [1] * 9)}, "the rank is at most 8"),
        ({"workspace": lambda x: -1}, "op: workspace must return a number of bytes"),
        ({"host": None}, "op has no host function"),
        ({"host": lambda x, y: x.fill(0)}, '"op": ValueError: .*read-only'),
    ],
)
def test_a_wrong_definition(random, keywords, message):
    x = random(3)
    with pytest.raises(weft.Error, match=message):
        alone(weft.CustomOp(**{"name": "op", "infer": same, "host": copy_into} | keywords), x)(x)


def test_a_wrong_use_leaves_the_graph_as_it_was(random):
    graph = alone(COPY, random(3))
    before = str(graph)
    for op, inputs, message in [
        (copy_into, [random(3)], "op must be a weft.CustomOp"),
        (weft.CustomOp("copy", infer=same), [random(3)], 'another op named "copy"'),
        (COPY, [], "copy needs an input"),
        (COPY, [random(3), 2], "inputs must be a tensor, not 2"),
    ]:
        with pytest.raises(weft.Error, match=message):
            graph.custom(op, inputs)
        assert str(graph) == before


@pytest.mark.gpu
@pytest.mark.parametrize("element", weft.data_type)
def test_enqueue_gets_the_callers_memory_and_stream(cuda, element):
    seen = []

    def enqueue(x, y):
        seen.append((x.data_ptr(), x.dtype, cuda.cuda.current_stream()))
        y.copy_(x)

    with cuda.cuda.stream(stream := cuda.cuda.Stream()):
        x = (cuda.randn(4, 8, device="cuda") * 9).to(getattr(cuda, element.numpy.name))
        found = alone(weft.CustomOp("copy", infer=same, enqueue=enqueue), x)(x)
        assert cuda.equal(found.float(), x.float()) and seen == [(x.data_ptr(), x.dtype, stream)]


@pytest.mark.gpu
def test_an_op_that_promises_nothing_is_called_on_every_run(cuda):
    def enqueue(x, y):
        y.copy_(x * factor)

    x, y = cuda.randn(64, device="cuda"), cuda.empty(64, device="cuda")
    graph = alone(weft.CustomOp("scale", infer=same, enqueue=enqueue), x)
    for factor in range(24):
        assert cuda.equal(graph({x: x, graph.outputs[0]: y}), x * factor)


@pytest.mark.gpu
def test_a_capturable_op_may_not_allocate(cuda):
    x, y = cuda.randn(64, device="cuda"), cuda.empty(64, device="cuda")
    graph = alone(weft.CustomOp("double", infer=same, enqueue=lambda x, y: y.copy_(2 * x), capturable=True), x)
    with pytest.raises(weft.Error, match='"double": it allocated GPU memory'):
        for _ in range(24):
            graph({x: x, graph.outputs[0]: y})
    assert cuda.equal(graph({x: x, graph.outputs[0]: y.zero_()}), 2 * x)
    cuda.cuda.empty_cache()  # of the block for a stream that is gone


@pytest.mark.gpu
def test_an_exception_from_enqueue(cuda):
    x = cuda.randn(64, device="cuda")
    with pytest.raises(weft.Error, match='custom op "broken": ZeroDivisionError') as caught:
        alone(weft.CustomOp("broken", infer=same, enqueue=lambda x, y: 1 / 0), x)(x)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(weft.Error, match="no enqueue function"):
        alone(weft.CustomOp("hosted", infer=same, host=copy_into), x)(x)


@pytest.mark.gpu
def test_plans(cuda, random, launches, tmp_path):
    x = random(6, 4)
    plan = difference_of_halves(x).compile(effort="tuned")
    assert "custom halve" in str(plan)
    assert [step.microseconds > 0 for step in plan.profile(x).steps if step.engine == "custom"] == [True]
    plan.save(tmp_path / "plan.json")
    saved = pickle.loads(pickle.dumps(weft.load_plan(tmp_path / "plan.json", custom_ops=[HALVE])))
    ranged = difference_of_halves().compile().specialize({"pairs": 3})
    # Host arrays run on the default stream, which is not PyTorch's here.
    with cuda.cuda.stream(cuda.cuda.Stream()):
        for each in (plan, saved.restore(), pickle.loads(pickle.dumps(plan)), ranged):
            for found in launches(lambda each=each: each(x), x):
                check_difference(found, x)


@pytest.mark.gpu
def test_a_kernel_of_cupys(random, launches):
    cupy = pytest.importorskip("cupy")
    kernel, calls = cupy.ElementwiseKernel("T x", "T y", "y = x * x", "square"), []

    def enqueue(x, y):
        calls.append(None)
        kernel(x, y)

    op = weft.CustomOp("square", infer=same, enqueue=enqueue, framework="cupy", capturable=True)
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.asarray(random(8, 16))
        with weft.Graph() as graph:
            y = graph.neg(graph.custom(op, [graph.relu(graph.tensor_like(x, "x"))])).set_output()
        out = cupy.empty_like(x)
        for found in launches(lambda: graph({"x": x, y: out}), x, count=40):
            np.testing.assert_allclose(found.get(), -(np.maximum(x.get(), 0) ** 2), rtol=1e-6)
    assert len(calls) < 40
