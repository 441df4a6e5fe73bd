"""Ops that PyTorch would take apart before a backend sees them, in ways that depend on the device.

While a graph is traced, each calls a twin in the namespace `weft`, which has the same schema and is opaque.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch._C import DispatchKey

aten = torch.ops.aten

_KEYS = (DispatchKey.CompositeImplicitAutograd, DispatchKey.Autograd)


def _always(*arguments: Any, **options: Any) -> bool:
    return True


def _has_no_dropout(q: Any, k: Any, v: Any, mask: Any = None, dropout: float = 0.0, *rest: Any, **options: Any) -> bool:
    return dropout == 0


def _is_plain_network(x: Any, states: Any, parameters: Any, has_biases: bool, layers: int, *rest: Any) -> bool:
    """Whether a recurrent network has no dropout, no projection, and no cast that autocast would add."""
    dropout, is_training, is_bidirectional, _ = rest
    has_projection = len(parameters) > layers * (1 + is_bidirectional) * (4 if has_biases else 2)
    return not (dropout and is_training) and not has_projection and all(it.dtype == x.dtype for it in parameters)


def _fake_network(x: Any, states: Any, *rest: Any) -> tuple[Any, ...]:
    """PyTorch's formula walks all the steps, and on CUDA gives the last states of an LSTM one axis too many."""
    *_, is_bidirectional, batch_first = rest
    states = [states] if isinstance(states, torch.Tensor) else states
    steps, batch = x.shape[1::-1] if batch_first else x.shape[:2]
    y = x.new_empty(steps, batch, states[0].shape[2] * (1 + is_bidirectional))
    return y.transpose(0, 1) if batch_first else y, *(x.new_empty(each.shape) for each in states)


_NETWORKS = (aten.gru.input, aten.lstm.input, aten.rnn_relu.input, aten.rnn_tanh.input)

# With the condition on the arguments.
_WHOLE: dict[Any, Callable[..., bool]] = {
    **dict.fromkeys(_NETWORKS, _is_plain_network),
    aten.linear.default: _always,
    aten.matmul.default: _always,
    aten.rms_norm.default: _always,
    aten.scaled_dot_product_attention.default: _has_no_dropout,
    aten.upsample_nearest1d.vec: _always,
    aten.upsample_nearest2d.vec: _always,
    aten.upsample_nearest3d.vec: _always,
    aten._upsample_nearest_exact1d.vec: _always,
    aten._upsample_nearest_exact2d.vec: _always,
    aten._upsample_nearest_exact3d.vec: _always,
    aten.upsample_linear1d.vec: _always,
    aten.upsample_bilinear2d.vec: _always,
    aten.upsample_trilinear3d.vec: _always,
}

_is_kept = ContextVar("is_kept", default=False)
_library = torch.library.Library("weft", "FRAGMENT")


def _define_twin(op: Any) -> tuple[Any, Callable[..., Any]]:
    """Returns it, and the kernel that calls it."""
    name, schema = op.overloadpacket.__name__, str(op._schema)
    composite = op.py_kernels.get(_KEYS[0]) or functools.partial(op._op_dk, _KEYS[0])

    def fake(*arguments: Any, **options: Any) -> Any:
        """So that the result has the strides that it has in eager PyTorch."""
        token = _is_kept.set(False)
        try:
            return composite(*arguments, **options)
        finally:
            _is_kept.reset(token)

    _library.define(name + schema[schema.index("(") :])
    _library.impl(name, op, "CompositeExplicitAutograd")
    torch.library.register_fake(f"weft::{name}", _fake_network if op in _NETWORKS else fake, lib=_library)
    twin = getattr(torch.ops.weft, name).default

    def kernel(*arguments: Any, **options: Any) -> Any:
        return (twin if _is_kept.get() and _WHOLE[op](*arguments, **options) else composite)(*arguments, **options)

    return twin, kernel


_TWINS = {op: _define_twin(op) for op in _WHOLE}
_ORIGINALS = {twin: op for op, (twin, _) in _TWINS.items()}


def original_of(op: Any) -> Any:
    """The ATen op that a twin stands for. Any other is itself."""
    return _ORIGINALS.get(op, op)


@contextmanager
def kept_whole() -> Iterator[None]:
    """Only tracing uses these kernels, and Dynamo's lock lets one thread trace at a time."""
    saved = {op: dict(op.py_kernels) for op in _TWINS}

    def install(op: Any, kernels: dict[Any, Any]) -> None:
        op.py_kernels.clear()
        op.py_kernels.update(kernels)
        op._dispatch_cache.clear()

    token = _is_kept.set(True)
    try:
        for op, (_, kernel) in _TWINS.items():
            install(op, saved[op] | dict.fromkeys(_KEYS, kernel))
        yield
    finally:
        _is_kept.reset(token)
        for op, kernels in saved.items():
            install(op, kernels)
