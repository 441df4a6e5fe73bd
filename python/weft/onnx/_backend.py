"""ONNX's backend interface."""

import os
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import helper
from onnx.backend import base

import weft

from ._errors import UnsupportedError, invalid_argument, invalid_model
from ._model import Model
from ._support import NEWEST_OPSET, require_support

Source: TypeAlias = onnx.ModelProto | str | os.PathLike[str]

_DEVICE = re.compile(r"CPU|CUDA(?::(\d+))?")


def _checked(source: Source) -> onnx.ModelProto:
    try:
        model = source if isinstance(source, onnx.ModelProto) else onnx.load(source)
        require_support(model)  # first, since the checker stops at one op that it does not know
        onnx.checker.check_model(source)
    except OSError as error:
        raise weft.Error(str(error), "io") from error
    except DecodeError as error:
        raise weft.Error(f"{source} is no ONNX model: {error}", "format") from error
    except (onnx.checker.ValidationError, EncodeError, ValueError) as error:
        raise invalid_model(f"the model is not valid: {error}") from error
    return model


def _on_device(model: onnx.ModelProto, device: str, allow_tf32: bool = False, **options: Any) -> Model:
    if not (match := _DEVICE.fullmatch(device)):
        raise invalid_argument(f'the device is "CPU", "CUDA" or one like "CUDA:1", not "{device}"')
    if device == "CPU":
        return Model(model, allow_tf32, None)
    if not weft.has_gpu():
        raise weft.Error(f'the device "{device}" needs a GPU, and there is none', "unsupported")
    return Model(model, allow_tf32, options | {"device": int(match[1])} if match[1] else options)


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
    def prepare(cls, model: Source, device: str = "CPU", *, allow_tf32: bool = False, **options: Any) -> Model:
        """Takes a model or its path. The `options` are those of `weft.Graph.compile`, such as `effort`."""
        return _on_device(_checked(model), device, allow_tf32, **options)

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
        try:
            super().run_node(node, inputs, opset_version=opset)
        except onnx.checker.ValidationError as error:
            raise invalid_model(f"the node is not valid: {error}") from error
        arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], node.op_type, ports, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return _on_device(model, device, **options).run(arrays)
