"""The layers of a checkpoint. The C++ tests have every layout."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import weft

NAMES = ["e.0.gate", "e.0.up", "e.1.gate", "e.1.up"]


@pytest.fixture
def layers(tmp_path):
    """Writes GPTQ layers [16, 64], and returns each one's weight and bias."""
    rng = np.random.default_rng(0)
    stored, layers = {"gain": np.arange(64, dtype=np.float16)}, {}
    groups = rng.permutation(64).astype(np.int32) // 32
    for name in NAMES:
        codes = rng.integers(0, 16, (16, 64), np.uint8)
        scales, bias = (rng.uniform(0.01, 0.1, shape).astype(np.float16) for shape in ((2, 16), 16))
        words = (codes[:, ::2] | codes[:, 1::2] << 4).view(np.int32)
        tensors = {"qweight": words.T.copy(), "qzeros": np.full((2, 2), 0x77777777, np.int32), "scales": scales}
        stored |= {f"{name}.{key}": value for key, value in (tensors | {"g_idx": groups, "bias": bias}).items()}
        layers[name] = (codes - 8.0) * scales[groups].T, bias
    save_file(stored, tmp_path / "model.safetensors")
    config = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": config}))
    return layers


def test_layers_run_on_the_reference_at_any_size(tmp_path, layers, random):
    checkpoint = weft.Checkpoint(tmp_path)
    with weft.Graph() as graph:
        scaled = graph.mul(random(3, 64), checkpoint.tensor(graph, "gain", np.float32))
        for result in checkpoint.linears(graph, scaled, NAMES[:2]):
            result.set_output()
    for each, x in ((graph, random(3, 64)), (pickle.loads(pickle.dumps(graph)), random(16, 64))):
        for result, (weight, bias) in zip(each(x), layers.values(), strict=False):
            assert_allclose(result, x * np.arange(64) @ weight.T + bias, rtol=1e-4, atol=1e-3)
    assert "gain" in checkpoint
    assert {name[:3] for name in checkpoint.unused} == {"e.1"}


def test_experts(tmp_path, layers, random):
    x, counts, experts = random(3, 64), np.array([1, 2], np.int32), np.array([0, 1, 1], np.int32)
    with weft.Graph() as graph:
        weft.Checkpoint(tmp_path).experts(graph, x, ["e.*.up"], counts, experts=experts)[0].set_output()
    chosen = [layers[f"e.{expert}.up"] for expert in experts]
    expected = [weight @ row + bias for row, (weight, bias) in zip(x, chosen, strict=True)]
    assert_allclose(graph(x, counts, experts), expected, rtol=1e-4, atol=1e-4)


def test_graphs_share_one_weights(gpu, tmp_path, layers, random):
    weights = weft.Weights()
    checkpoint = weft.Checkpoint(tmp_path, weights)
    weight, bias = layers["e.0.up"]
    for rows in (1, 40):
        x = random(rows, 64).astype(np.float16)
        with weft.Graph() as graph:
            checkpoint.linear(graph, x, "e.0.up").set_output()
        assert_allclose(graph.compile(constants=weights)(x), x @ weight.T + bias, atol=0.02)
    assert weights.names == ["e.0.up.bias", "e.0.up/data", "e.0.up/order", "e.0.up/scales"]


def test_mistakes_are_named(tmp_path, layers, random):
    checkpoint, graph = weft.Checkpoint(tmp_path), weft.Graph()
    with pytest.raises(weft.Error, match=r'layer "e\.0\.up": it has 64 inputs'):
        checkpoint.linear(graph, random(3, 32), "e.0.up")
    with pytest.raises(weft.Error, match="is loaded as f32, not as f16"):
        checkpoint.linear(graph, random(3, 64).astype(np.float16), "e.0.up")
    with pytest.raises(weft.Error, match="there are over 1"):
        checkpoint.experts(graph, random(3, 64), ["e.*.up"], np.array([3], np.int32))
    with pytest.raises(weft.Error, match="must be a list"):
        checkpoint.linears(graph, random(3, 64), "e.0.up")
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "hqq"}}')
    with pytest.raises(weft.Error, match='"hqq" is not supported') as caught:
        weft.Checkpoint(tmp_path)
    assert caught.value.code == "unsupported"
