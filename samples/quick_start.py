#!/usr/bin/env python3
"""A convolution with its activation, on the CPU reference and, if there is one, on the GPU. It checks its results.

PyTorch, CuPy and JAX arrays serve in the same way as NumPy's.
"""

import numpy as np

import weft


def main() -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((4, 16, 14, 14)).astype(np.float16)
    w = random.standard_normal((32, 16, 3, 3)).astype(np.float16)

    with weft.Graph(io_data_type=weft.data_type.HALF) as graph:  # computes in f32
        y = graph.relu(graph.conv_fprop(x, w, padding=[1, 1], name="conv1"))
        y.set_output(True).set_name("y")  # everything else stays virtual
    print(graph)

    result = graph(x, w)
    padded = np.pad(x.astype(np.float32), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    expected = np.maximum(np.einsum("nchwij,kcij->nkhw", windows, w), 0)
    np.testing.assert_allclose(result, expected, rtol=2e-3, atol=2e-2)

    # Another batch size, and the inputs by their ports.
    np.testing.assert_array_equal(graph({"conv1::image": x[:1], "conv1::weight": w}), result[:1])

    if weft.has_gpu():
        plan = graph.compile(constants={"conv1::weight": w})
        print(plan)
        np.testing.assert_allclose(plan(x), expected, rtol=2e-3, atol=2e-2)
    else:
        print("There is no GPU, so only the reference has run.")


if __name__ == "__main__":
    main()
