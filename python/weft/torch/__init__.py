"""A backend for `torch.compile`, and flex attention as a function of `torch.autograd`.

    model = torch.compile(model, backend="weft")

docs/pytorch.md has the rules of the first, and docs/flex-attention.md those of the second.
"""

from ._backend import backend
from ._explain import Explanation, LeftOp, explain
from ._flex import BlockMask, flex_attention

__all__ = ["BlockMask", "Explanation", "LeftOp", "backend", "explain", "flex_attention"]
