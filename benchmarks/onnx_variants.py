"""Small models with seeded weights, and the variants that ONNX Runtime's own optimizer and quantizer make of a file.

Weights of 8 bits use 7 of them, since ONNX Runtime's products of signed and unsigned bytes saturate on some CPUs.
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import onnx
import onnx_inputs
import onnxruntime
from onnx import version_converter
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

Recipe: TypeAlias = Callable[[Path, Path], None]  # from a file to another

HEADS, WIDTH = 4, 128
SIZES = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": 2, "intermediate_size": 2 * WIDTH}
TRANSFORMERS: dict[str, dict[str, Any]] = {
    "bert": {},
    "gpt2": {"use_cache": False},
    "llama": {"use_cache": False, "num_key_value_heads": 2},
    "vit": {"image_size": onnx_inputs.IMAGE_SIDE},
}


def export(name: str, path: Path) -> None:
    """One of the `TRANSFORMERS`, or a model of torchvision."""
    import torch

    torch.manual_seed(0)
    images = {"pixel_values": torch.randn(8, 3, onnx_inputs.IMAGE_SIDE, onnx_inputs.IMAGE_SIDE)}
    tokens = {"input_ids": torch.randint(100, (2, 6)), "attention_mask": torch.tensor([[1] * 6, [1] * 4 + [0] * 2])}
    inputs = tokens if name in TRANSFORMERS and name != "vit" else images
    if name in TRANSFORMERS:
        import transformers

        config = transformers.AutoConfig.for_model(
            name, **SIZES, **TRANSFORMERS[name], vocab_size=256, initializer_range=0.05
        )
        inner = transformers.AutoModel.from_config(config, attn_implementation="eager")
        model = torch.nn.ModuleList([inner])
        model.forward = lambda *given: inner(**dict(zip(inputs, given, strict=True))).last_hidden_state
    else:
        import torchvision

        model = torchvision.models.get_model(name)
        torch.optim.swa_utils.update_bn([images["pixel_values"]], model)  # so that the activations keep their size
    for parameter in model.parameters():  # The exporter would join equal biases, and the quantizer then misses them.
        parameter.data += 0.02 * torch.randn_like(parameter) * (parameter.ndim == 1)
    axes = {key: {0: "batch"} if inputs is images else {0: "batch", 1: "length"} for key in inputs}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arguments = tuple(inputs.values())
        torch.onnx.export(
            model.eval(), arguments, path, dynamo=False, opset_version=17, input_names=list(inputs), dynamic_axes=axes
        )


def optimized(source: Path, target: Path) -> None:
    """What a session saves, with the fusions that suit any CPU."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def fused(source: Path, target: Path, is_f16: bool = False) -> None:
    """By the optimizer for transformers, as in the files that Optimum calls O2 to O4."""
    from onnxruntime.transformers import optimizer

    model = optimizer.optimize_model(str(source), "bert", opt_level=0)
    if is_f16:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(target))


def dynamic(source: Path, target: Path, **options: Any) -> None:
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, target, reduce_range=True, extra_options=extra, **options)


class _Examples(quantization.CalibrationDataReader):
    def __init__(self, model: onnx.ModelProto) -> None:
        self._feeds = (onnx_inputs.feeds_for(model, 2, 12, seed) for seed in range(1, 5))

    def get_next(self) -> onnx_inputs.Feeds | None:
        return next(self._feeds, None)


def static(source: Path, target: Path, **options: Any) -> None:
    model = onnx.load(source)
    # A mask's huge numbers would leave the scores no precision.
    has_mask = any(each.name == "attention_mask" for each in model.graph.input)
    ops = ["Gemm", "MatMul"] if has_mask else None
    quantization.quantize_static(
        source, target, _Examples(model), reduce_range=True, op_types_to_quantize=ops, **options
    )


def four_bits(source: Path, target: Path, has_int4: bool = True, **options: Any) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = version_converter.convert_version(onnx.load(source), 21) if has_int4 else onnx.load(source)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target), use_external_data_format=True)


def bnb4(source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def chained(first: Recipe, second: Recipe, source: Path, target: Path) -> None:
    first(source, between := target.with_suffix(".first.onnx"))
    second(between, target)


_uint8_operators = partial(static, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8)

FOR_ANY_MODEL: dict[str, Recipe] = {
    "optimized": optimized,
    "dynamic_uint8": partial(dynamic, weight_type=QuantType.QUInt8),
    "qdq_uint8": partial(static, activation_type=QuantType.QUInt8, per_channel=True),
    "qdq_int8": static,
    "qlinear_uint8": _uint8_operators,
}
FOR_TRANSFORMERS: dict[str, Recipe] = {
    "fused": fused,
    "fused_f16": partial(fused, is_f16=True),
    "fused_dynamic_int8": partial(chained, fused, partial(dynamic, per_channel=True)),
    "dynamic_int8_optimized": partial(chained, dynamic, optimized),
    "q4": partial(four_bits, op_types_to_quantize=("MatMul", "Gather")),
    "q4_f16": partial(chained, partial(fused, is_f16=True), partial(four_bits, has_int4=False, is_symmetric=True)),
    "q4_qdq": partial(four_bits, quant_format=QuantFormat.QDQ),
    "bnb4": bnb4,
}
