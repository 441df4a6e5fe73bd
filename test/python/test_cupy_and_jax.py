import numpy as np
import pytest

import weft


def layer(x, w):
    """It needs a workspace."""
    with weft.Graph() as graph:
        graph.softmax(graph.matmul(x, w)).set_output()
    return graph


def check(found, x, w):
    scores = np.exp(x.astype(np.float64) @ w)
    np.testing.assert_allclose(found, scores / scores.sum(-1, keepdims=True), rtol=1e-4, atol=1e-6)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def to_jax(request):
    jax = pytest.importorskip("jax")
    try:
        place = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("JAX has no GPU")
    return lambda array: jax.device_put(array, place)


def test_jax(to_jax, random, launches):
    x, w = random(8, 16), random(16, 16)
    graph = layer(to_jax(x), to_jax(w))
    for results in launches(lambda: [graph(to_jax(x * factor), to_jax(w.copy())) for factor in (1, -1)], x, w):
        assert (type(results[0]), results[0].device) == (type(to_jax(x)), to_jax(x).device)
        check(np.asarray(results[0]), x, w)
        check(np.asarray(results[1] + 0), -x, w)

    half = random(2, 3, dtype=weft.data_type.BFLOAT16.numpy)
    with weft.Graph() as both:
        both.neg(half).set_output().set_stride([1, 2])  # which JAX has no way to express
        both.reduce(half, "max", keep_dims=False).set_output()
    for negated, largest in launches(lambda: both(to_jax(half.copy())), half):
        np.testing.assert_array_equal(np.asarray(negated), -half)
        assert largest == half.max()


def check_constant(convert, to_numpy, random):
    w = random(16, 16)
    with weft.Graph() as graph:
        graph.softmax(graph.matmul(graph.tensor("x", [8, 16]), graph.constant(convert(w.T), "w"))).set_output()
    for x in (random(8, 16), random(3, 16), random(5, 16)):
        check(to_numpy(graph(convert(x))), x, w.T)
    back = graph.constants["w"]
    assert (type(back), back.device) == (type(convert(w)), convert(w).device)
    np.testing.assert_array_equal(to_numpy(back), w.T)


def test_a_constant_of_jax(to_jax, random):
    check_constant(to_jax, np.asarray, random)


@pytest.mark.gpu
def test_a_constant_of_cupy(random):
    cupy = pytest.importorskip("cupy")
    check_constant(cupy.asarray, cupy.asnumpy, random)


def test_what_jax_cannot_do(random):
    jax = pytest.importorskip("jax")
    x = jax.device_put(random(4), jax.devices("cpu")[0])
    with weft.Graph() as updates:
        updates.accumulate(x, 1)
    with pytest.raises(weft.Error, match="read-only"):
        updates(x)
    with weft.Graph() as widens:
        widens.cast(x, weft.data_type.DOUBLE).set_output()
    with pytest.raises(weft.Error, match="jax_enable_x64"):
        widens(x)


@pytest.mark.gpu
def test_cupy(random, launches):
    cupy = pytest.importorskip("cupy")
    x, w = random(8, 16), random(16, 16)
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        on_gpu, weight = cupy.asarray(x), cupy.asarray(w)
        graph = layer(on_gpu, weight)
        for result in launches(lambda: graph(on_gpu, weight), on_gpu, weight):
            assert type(result) is cupy.ndarray
            check(result.get(), on_gpu.get(), weight.get())
        for result in launches(lambda: graph(on_gpu[::-1], weight.T), on_gpu, weight):
            check(result.get(), on_gpu.get()[::-1], weight.get().T)

        stream.begin_capture()  # which sees the run only if it is on CuPy's current stream
        try:
            result = graph(on_gpu, weight)
        finally:
            captured = stream.end_capture()
        for found in launches(lambda: captured.launch(stream) or result, on_gpu):
            check(found.get(), on_gpu.get(), weight.get())
