"""Work that is long or large: it can be stopped, fails as Python does, and grows no faster than the job."""

import signal
import sys

import numpy as np
import pytest

import weft


def ones(*dims):
    return np.broadcast_to(np.float32(1), dims)


def attention_backward(g):
    x = ones(1, 1, 1 << 18, 4)
    return g.sdpa_backward(x, x, x, x, x, ones(1, 1, 1 << 18, 1))[0]


# Each is one op that would take minutes at least.
ENDLESS = {
    "matmul": lambda g: g.matmul(ones(64, 1 << 30), ones(1 << 30, 128)),
    "attention": lambda g: g.sdpa(*[ones(1, 2, 1 << 18, 4)] * 3)[0],
    "attention backward": attention_backward,
    "convolution": lambda g: g.conv_fprop(ones(1, 1, 1 << 21), ones(1, 1, 1 << 19)),
    "pooling": lambda g: g.max_pool(ones(1, 1, 1 << 20), 1 << 19, stride=1),
}


@pytest.fixture
def ctrl_c():
    """Python's handler for Ctrl-C runs after so many seconds of the process's own work."""
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("op", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_stops_the_reference_inside_an_op(op, ctrl_c):
    with weft.Graph() as graph:
        result = op(graph).set_output()
    output = np.full(result.dims, 7, np.float32)
    arrays = {tensor: ones(*tensor.dims) for tensor in graph.inputs} | {result: output}
    with pytest.raises(KeyboardInterrupt):
        ctrl_c(0.05)
        graph(arrays)
    assert (output == 7).all()


@pytest.mark.gpu
def test_ctrl_c_stops_tuning(random, ctrl_c, launches):
    x, w = random(256, 256, dtype=np.float16) / 16, random(256, 256, dtype=np.float16)
    with weft.Graph() as graph:
        graph.softmax(graph.gelu(graph.matmul(x, w))).set_output()
    # A built-in function runs no signal handler, as one written in Python would.
    stopped, whole = {}, {}
    with pytest.raises(KeyboardInterrupt):
        ctrl_c(0.2)
        graph.compile(effort="tuned", cache=weft.Cache.none(), progress=stopped.__setitem__)
    plan = graph.compile(effort="tuned", cache=weft.Cache.none(), progress=whole.__setitem__)
    assert max(stopped, default=0) < max(whole)
    for found in launches(lambda: plan(x, w), x, w):
        np.testing.assert_allclose(found, graph(x, w), rtol=1e-2, atol=1e-3)


def test_too_little_memory_is_a_memory_error():
    x = ones(1 << 24, 1 << 23)  # more than any address space, once the reference widens it
    with weft.Graph() as graph:
        graph.reduce(x, "sum").set_output()
    with pytest.raises(MemoryError, match="too little memory") as raised:
        graph(x)
    assert isinstance(raised.value, weft.Error) and raised.value.code == "out_of_memory"


def operations(count):
    """The lines of Python that it takes to describe and call a graph with so many inputs."""
    arrays = [np.full(index + 1, index, np.float32) for index in range(count)]
    lines = 0

    def tally(*_):
        nonlocal lines
        lines += 1
        return tally

    before = sys.gettrace()
    sys.settrace(tally)
    try:
        with weft.Graph() as graph:
            graph.concat(arrays, 0).set_output()
        longer = [np.resize(array, count + array.size) for array in arrays]
        results = graph(*arrays[::-1]), graph(dict(zip(graph.inputs, arrays, strict=True))), graph(*longer)
    finally:
        sys.settrace(before)
    for found, given in zip(results, (arrays, arrays, longer), strict=True):
        np.testing.assert_array_equal(found, np.concatenate(given))
    return lines


def test_the_work_for_unnamed_inputs_is_linear():
    assert operations(400) < 4.2 * operations(100)
