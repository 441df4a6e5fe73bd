"""Masks and repeated heads, as models give them to `scaled_dot_product_attention`."""

import pytest

torch = pytest.importorskip("torch")


def repeated(x):
    batch, heads, length, head = x.shape
    return x[:, :, None].expand(batch, heads, 2, length, head).reshape(batch, 2 * heads, length, head)


def additive(seen):
    return torch.where(seen, 0.0, torch.finfo(torch.float32).min)


# Each takes the queries' positions [queries, 1], the keys' [keys] and a padding mask. With what the op must then have.
MASKS = {
    "causal": (lambda i, j, padding: j <= i, ["right=0"], False),
    "triangle": (lambda i, j, padding: torch.ones(len(i), len(j), device=i.device).tril().bool(), [], None),
    "additive": (lambda i, j, padding: additive(j <= i), ["right=0"], False),
    "all": (lambda i, j, padding: (j >= 0).expand(len(padding), 1, len(i), -1), [], False),
    "padded": (lambda i, j, padding: (j <= i) & padding[:, None, None], ["right=0"], True),
    "window": (lambda i, j, padding: (j <= i) & (j > i - 3), [], None),
    "strict": (lambda i, j, padding: j < i - 3, [], True),
    "reversed": (lambda i, j, padding: j >= i, [], True),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize("form", MASKS)
def test_masks(compiled, device, same, lowered, form, past, dynamic):
    make, options, has_tensor = MASKS[form]

    def model(q, k, v, padding):
        keys = torch.arange(k.shape[2], device=q.device)
        queries = torch.arange(q.shape[2], device=q.device)[:, None] + (k.shape[2] - q.shape[2])
        mask = make(queries, keys, padding)
        return torch.nn.functional.scaled_dot_product_attention(q, repeated(k), repeated(v), mask)

    q, (k, v) = torch.randn(3, 4, 5, 8, device=device), (torch.randn(3, 2, 5 + past, 8, device=device) for _ in "kv")
    padding = torch.rand(3, 5 + past, device=device) > 0.3
    same(compiled(model, dynamic=dynamic)(q, k, v, padding), model(q, k, v, padding))
    (op,) = [each for each in lowered[0]._graph.rewritten_ops() if each.startswith("sdpa")]
    assert all(each in op for each in options) and op.count(",2,") >= 2
    assert has_tensor is None or op.count("f32[") == 4 + has_tensor


@pytest.mark.parametrize(("head", "is_whole"), [(64, True), (264, False)])
def test_scaled_queries(compiled, device, same, lowered, head, is_whole):
    def model(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention((q * 0.125).transpose(1, 2), k, v, scale=0.5)

    q, k, v = (torch.randn(2, 3, 3, head, device=device, dtype=torch.float16) for _ in "qkv")
    same(compiled(model)(q, k, v), model(q, k, v), 4e-3)
    assert ("sdpa(" in str(lowered[0]), "mul(" in str(lowered[0])) == (is_whole, not is_whole)


@pytest.mark.parametrize("is_scaled_in_f32", [False, True])
def test_a_written_out_rms_norm_takes_its_scale(compiled, device, same, lowered, is_scaled_in_f32):
    def model(x, scale):
        wide = x.float()
        normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return ((normed * scale.float()).to(x.dtype) if is_scaled_in_f32 else scale * normed.to(x.dtype)).relu()

    x, scale = (torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in ((2, 3, 16), (16,)))
    same(compiled(model)(x, scale), model(x, scale), 2e-2)
    assert {op.split()[0] for op in lowered[0]._graph.rewritten_ops()} - {"identity"} == {"rmsnorm", "relu"}


def test_masked_keys_are_not_copied(compiled, device, same, lowered):
    attend = torch.nn.functional.scaled_dot_product_attention
    q, k, v = (torch.randn(2, 2, 8, 64, device=device, dtype=torch.float16) for _ in "qkv")
    mask = torch.arange(8, device=device) < torch.tensor([8, 5], device=device).view(2, 1, 1, 1)
    same(compiled(lambda *them: attend(*them))(q, k, v, mask), attend(q, k, v, mask), 4e-3)
    assert [op.split()[0] for op in lowered[0]._graph.rewritten_ops()] == ["binary_select", "sdpa"]
