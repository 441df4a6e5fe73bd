"""ONNX's backend interface."""

import os
import re
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, cast

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import weft
from weft._error import checked_path, checked_text
from weft._options import encode_options
from weft._sizes.region import Bounds

from ._errors import UnsupportedError, invalid_argument
from ._loading import checked, checking, naming
from ._model import Inputs, Model
from ._precision import Precision
from ._support import NEWEST_OPSET

Source: TypeAlias = onnx.ModelProto | str | os.PathLike[str]

_DEVICE = re.compile(r"CPU|CUDA(?::(\d+))?")


def _on_device(
    model: onnx.ModelProto,
    device: str,
    allow_tf32: bool = False,
    ranges: Bounds | None = None,
    precision: str | None = None,
    examples: Sequence[Inputs] = (),
    past_present_share_buffer: bool = False,
    **options: Any,
) -> Model:
    if not (match := _DEVICE.fullmatch(checked_text(device, "the device"))):
        raise invalid_argument(f'the device is "CPU", "CUDA" or one like "CUDA:1", not "{device}"')
    if device != "CPU" and not weft.has_gpu():
        raise weft.Error(f'the device "{device}" needs a GPU, and there is none', "unsupported")
    settings = cast(weft.CompileOptions, options | {"device": int(match[1])} if match[1] else options)
    encode_options(settings)  # so that a mistake shows now
    arithmetic = Precision.of(precision, allow_tf32)
    return Model(model, arithmetic, examples, ranges, settings, device != "CPU", past_present_share_buffer)


class Backend(base.Backend):
    """The device "CPU" is Weft's reference, and "CUDA" is the current GPU."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (_DEVICE.fullmatch(device) is not None and weft.has_gpu())

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, "CPU")
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls,
        model: Source,
        device: str = "CPU",
        *,
        allow_tf32: bool = False,
        ranges: Bounds | None = None,
        precision: Literal["f16", "bf16"] | None = None,
        examples: Sequence[Inputs] = (),
        past_present_share_buffer: bool = False,
        **options: Any,
    ) -> Model:
        """Takes a model or its path. The `options` are those of `Graph.compile`.

        `ranges` gives symbolic dims their least and largest sizes, as in `{"batch": (1, 64)}`.

        `precision` runs the f32 matmuls, convolutions and attention in 16 bits. In f16, what might overflow stays in
        f32. `examples` are typical inputs, on which the magnitudes that the weights do not bound are measured.

        With `past_present_share_buffer`, `GroupQueryAttention` writes into the caches that a run is given, and those
        arrays are its present ones.
        """
        path = None if isinstance(model, onnx.ModelProto) else checked_path(model)
        with naming(path):
            source = checked(model if path is None else path)
            return _on_device(
                source, device, allow_tf32, ranges, precision, examples, past_present_share_buffer, **options
            )

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        *,
        opset_version: int | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """The `inputs` are NumPy arrays, one for each that the node names."""
        opset = opset_version or min(onnx.defs.onnx_opset_version(), NEWEST_OPSET)
        names = [name for name in node.input if name]
        if len(names) != len(inputs):
            raise invalid_argument(f"the node takes the inputs {names}, but was given {len(inputs)}")
        with checking("the node"):
            super().run_node(node, inputs, opset_version=opset)
            arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
            ports = [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in arrays.items()
            ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], node.op_type, ports, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return _on_device(model, device, **options).run(arrays)
