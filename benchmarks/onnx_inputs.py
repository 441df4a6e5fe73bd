"""Seeded inputs for an ONNX model, chosen by their names, as exporters give them."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx

Array: TypeAlias = np.ndarray[Any, Any]
Feeds: TypeAlias = dict[str, Array]

IMAGE_SIDE = 64
SILERO_SAMPLES = 576
HEAD = 64  # where a cache leaves its size open
FIRST_TOKEN, LAST_TOKEN = 3, 100  # Every vocabulary has these.
FIRST_BERT_WORD = 2000  # Its first tokens are unused, and their embeddings all but equal.


def ports_of(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    constants = {each.name for each in model.graph.initializer}
    return [each for each in model.graph.input if each.name not in constants]


def is_decoder(model: onnx.ModelProto) -> bool:
    return any(each.name.startswith("past_key_values") for each in ports_of(model))


def _widest_window(model: onnx.ModelProto) -> int:
    return int(max(each.i for node in model.graph.node for each in node.attribute if each.name == "local_window_size"))


def _line_of_print(random: np.random.Generator, batch: int, height: int) -> Array:
    """Black and white dots, with a white margin above and below."""
    dots = random.choice([-1.0, 1.0], (batch, 1, 8, 48)).repeat(3, 1).repeat(2, 2).repeat(2, 3)
    margin = (height - dots.shape[2]) // 2
    return np.pad(dots, [(0, 0), (0, 0), (margin, margin), (0, 0)], constant_values=1)


def feeds_for(model: onnx.ModelProto, batch: int, length: int, seed: int = 0) -> Feeds:
    """A decoder gets an empty cache. The last sequence of a batch is padded."""
    random, feeds = np.random.default_rng(seed), {}
    ports = ports_of(model)
    batch = max(ports[0].type.tensor_type.shape.dim[0].dim_value, 0) or batch
    lengths = np.array([length] * (batch - 1) + [length - 2 * (batch > 1 and not is_decoder(model))])
    for port in ports:
        dims = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
        feed: Any
        match port.name.partition(".")[0]:
            case "input" if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                feed = random.standard_normal((batch, SILERO_SAMPLES)) / 10
            case "state" | "h" | "c" | "serving_default_input_2:0":
                feed = random.standard_normal([size or batch for size in dims]) / 10
            case "sr":
                feed = 16_000
            case "bytes":
                feed = random.integers(0, 256, (batch, dims[1]))
            case "x":  # PaddleOCR's classifier and recogniser read one line, and its detector a page.
                feed = _line_of_print(random, batch, 48 if port.type.tensor_type.shape.dim[2].dim_param == "?" else 64)
            case "input_ids" | "input":
                feed = random.integers(FIRST_TOKEN, LAST_TOKEN, (batch, length))
                feed += FIRST_BERT_WORD * any(each.name == "token_type_ids" for each in ports)
            case "attention_mask":
                feed = np.arange(length) < lengths[:, None]
            case "token_type_ids":
                feed = np.tile(np.arange(length) >= length // 2, (batch, 1))
            case "position_ids":
                feed = np.tile(np.arange(length), (batch, 1))
            case "past_key_values":
                is_sliding = "sliding" in port.type.tensor_type.shape.dim[2].dim_param
                feed = np.zeros((batch, dims[1], _widest_window(model) if is_sliding else 0, dims[3] or HEAD))
            case "use_cache_branch":
                feed = [False]
            case "encoder_hidden_states":
                feed = random.standard_normal((batch, 2 * length, dims[2]))
            case "input_features":
                feed = random.standard_normal((1, 80, 3000)) / 2
            case "pixel_values":
                feed = random.standard_normal((batch, 3, IMAGE_SIDE, IMAGE_SIDE))
            case "input_lengths":
                feed = lengths
            case "scales":
                feed = [0, 1, 0]  # Piper's noise, length and noise of the durations
            case "style":
                feed = random.standard_normal((1, 256)) / 10
            case "speed":
                feed = [2]
            case _:
                raise ValueError(f'no input is known by the name "{port.name}"')
        feeds[port.name] = np.asarray(feed, onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
    return feeds


def next_step(feeds: Feeds, outputs: Mapping[str, Array]) -> Feeds:
    """A decoder's inputs for one more token. A merged decoder gives the encoder's keys only in its first step."""
    step, batch = dict(feeds), len(feeds["input_ids"])
    step["input_ids"] = feeds["input_ids"][:, -1:] + 1
    for name in feeds:
        if name.startswith("past_key_values") and (present := outputs[name.replace("past_key_values", "present")]).size:
            step[name] = present
    if "attention_mask" in feeds:
        step["attention_mask"] = np.hstack(
            [feeds["attention_mask"], np.ones((batch, 1), feeds["attention_mask"].dtype)]
        )
    if "position_ids" in feeds:
        step["position_ids"] = feeds["position_ids"][:, -1:] + 1
    if "use_cache_branch" in feeds:
        step["use_cache_branch"] = np.array([True])
    return step
