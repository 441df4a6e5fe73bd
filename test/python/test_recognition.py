"""Attention and RMS norm that are written as plain ops get the plan of the named ops."""

import math

import numpy as np
import pytest

import weft


def rms_norm(g, named):
    x, gain = g.tensor("x", [4, 64, 256]), g.tensor("gain", [256])
    if named:
        return g.rmsnorm(x, gain, epsilon=1e-6)[0]
    return g.mul(gain, g.mul(x, g.rsqrt(g.add(g.reduce(g.mul(x, x), "mean", axes=[-1]), 1e-6))))


def attention(g, named):
    q, k, v = (g.tensor(name, [2, 4, 128, 64]) for name in "qkv")
    if named:
        return g.sdpa(q, k, v, use_causal_mask=True)[0]
    scores = g.div(g.matmul(q, g.transpose(k, [0, 1, 3, 2])), math.sqrt(64))
    seen = g.cmp_ge(g.gen_index(scores, axis=2), g.gen_index(scores, axis=3))
    return g.matmul(g.softmax(g.binary_select(scores, -math.inf, seen)), v)


def both_spellings(layer):
    for named in (True, False):
        g = weft.Graph(io_data_type=np.float16)
        layer(g, named).set_output()
        yield g


@pytest.mark.parametrize("layer", [rms_norm, attention])
def test_the_passes_leave_the_named_op(layer):
    named, plain = (g._graph.rewritten_ops() for g in both_spellings(layer))
    assert len(named) == 1
    assert plain == named


@pytest.mark.gpu
@pytest.mark.parametrize("layer", [rms_norm, attention])
def test_the_plans_have_the_same_steps(layer):
    named, plain = (
        [{candidate.step for candidate in step.candidates} for step in g.compile().steps] for g in both_spellings(layer)
    )
    assert len(named) == 1
    assert plain == named
