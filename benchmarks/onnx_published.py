#!/usr/bin/env python3
"""Checks ONNX files as people publish them against ONNX Runtime on the CPU, on seeded inputs of several sizes.

`hub` takes every file of some repositories of Hugging Face's hub. `variants` takes a model, and what ONNX Runtime's
optimizer and quantizer make of it. `files` takes paths.

The error is the largest relative L2 error of any output of any call. A file that computes in f32 matches within 1e-3,
and one in f16 within 3e-3. One that rounds its activations to 8 bits turns a last bit of difference into a whole step.
It matches within its noise, up to 0.1: how far it is from the f32 file that it was made from, both in ONNX Runtime.
Or it matches within twice its spread: how far ONNX Runtime's own result moves when its optimizations are turned on.

Kokoro rounds durations to frames, takes the sine of a long sum, and feeds on the phases of all but silent frequencies.
So a last bit of its input changes its waveform, in ONNX Runtime too. It is cut at those three tensors: each is compared
as an output, and what follows it reads ONNX Runtime's value.

Exits with 1 if a file does not match.
"""

import argparse
import logging
import math
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_inputs
import onnx_variants
import onnxruntime
from onnx import version_converter
from onnx_inputs import Array, Feeds

import weft
import weft.onnx

F32_LIMIT, F16_LIMIT, MOST_NOISE = 1e-3, 3e-3, 0.1
ROUNDING_OPS = ("DynamicQuantize", "QAttention", "QLinear", "Quantize")  # how their names start
MINILM = "Xenova/all-MiniLM-L6-v2"
VOICES = ["en_GB-cori-high", "en_US-ljspeech-high"]
VOICES += [f"en_US-{name}-medium" for name in ("bryce", "john", "kristin", "ljspeech", "norman")]

# By repository: the f32 files, each with those that were made from it.
HUB: dict[str, dict[str, list[str]]] = {
    MINILM: {"onnx/model.onnx": ["onnx/model_quantized.onnx"]},
    "Xenova/whisper-tiny": {
        f"onnx/{part}.onnx": [f"onnx/{part}_quantized.onnx"] for part in ("decoder_model_merged", "encoder_model")
    },
    "onnx-community/Kokoro-82M-v1.0-ONNX": {"onnx/model.onnx": ["onnx/model_quantized.onnx"]},
    "rhasspy/piper-voices": {f"en/{voice.replace('-', '/')}/{voice}.onnx": [] for voice in VOICES},
}
SEEDED = [*onnx_variants.TRANSFORMERS, "resnet18", "mobilenet_v2", "squeezenet1_1"]


@dataclass(frozen=True)
class File:
    name: str
    path: Path
    original: Path | None = None


def hub_files(patterns: Sequence[str]) -> Iterator[File]:
    from huggingface_hub import hf_hub_download

    for repository, originals in HUB.items():
        for original, derived in originals.items():
            for each in (original, *derived):
                name = f"{repository.partition('/')[2]}/{Path(each).stem}"
                if not patterns or any(pattern in name for pattern in patterns):
                    yield File(name, *(Path(hf_hub_download(repository, it)) for it in (each, original)))


def variant_files(names: Sequence[str], folder: Path) -> Iterator[File]:
    for name in names or ["minilm", *SEEDED]:
        original = folder / f"{name}.onnx"
        if name == "minilm":
            published = onnx.load(next(hub_files([MINILM.partition("/")[2]])).path)
            onnx.save(version_converter.convert_version(published, 17), original)  # for scales by channel
        elif not original.exists():
            onnx_variants.export(name, original)
        yield File(name, original)
        is_transformer = name == "minilm" or name in onnx_variants.TRANSFORMERS
        for kind, recipe in (
            onnx_variants.FOR_ANY_MODEL | (onnx_variants.FOR_TRANSFORMERS if is_transformer else {})
        ).items():
            if not (path := folder / f"{name}_{kind}.onnx").exists():
                recipe(original, path)
            yield File(f"{name}/{kind}", path, original)


def session_of(model: Path | bytes, optimizes: bool = False) -> onnxruntime.InferenceSession:
    """It is without the leave that `accuracy_level` gives to round activations."""
    if isinstance(model, Path) and b"accuracy_level" in model.read_bytes():
        loaded = onnx.load(model)
        for attribute in (each for node in loaded.graph.node for each in node.attribute):
            if attribute.name == "accuracy_level":
                attribute.i = 0
        model = loaded.SerializeToString()
    options = onnxruntime.SessionOptions()
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def distance(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    errors = [0.0]
    for a, b in zip(actual, expected, strict=True):
        if a.shape != b.shape:
            return math.inf
        errors.append(float(np.linalg.norm(a.astype(float) - b) / (np.linalg.norm(b.astype(float)) or 1)))
    return float(np.max(errors))


def calls_of(
    model: onnx.ModelProto, session: onnxruntime.InferenceSession, length: int
) -> list[tuple[Feeds, list[Array]]]:
    """Two sizes. A decoder takes a prompt and then two tokens, on the cache that ONNX Runtime gave."""
    feeds = onnx_inputs.feeds_for(model, 2, length)
    calls = [(feeds, session.run(None, feeds))]
    is_decoder = onnx_inputs.is_decoder(model)
    for _ in range(2 if is_decoder else 0 if "input_features" in feeds else 1):  # Whisper's encoder has one size.
        outputs = dict(zip((each.name for each in session.get_outputs()), calls[-1][1], strict=True))
        feeds = onnx_inputs.next_step(feeds, outputs) if is_decoder else onnx_inputs.feeds_for(model, 1, length + 3, 9)
        calls.append((feeds, session.run(None, feeds)))
    return calls


def cut(path: Path) -> tuple[bytes, bytes]:
    """Kokoro with its three tensors as outputs; and the same, where their readers take the inputs cut0 to cut2."""
    model = onnx.load(path)
    nodes = model.graph.node
    names = [node.input[0] for node in nodes if node.op_type == "Round" or node.name.endswith("l_sin_gen/Sin")]
    names += [node.output[0] for node in nodes if node.op_type == "STFT"]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    whole = model.SerializeToString()
    for index, (name, rank) in enumerate(zip(names, (2, 3, 4), strict=True)):
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(f"cut{index}", onnx.TensorProto.FLOAT, [None] * rank)
        )
        for node in nodes:
            node.input[:] = [f"cut{index}" if each == name else each for each in node.input]
    return whole, model.SerializeToString()


def limit_of(model: onnx.ModelProto, noise: float, spread: float) -> float:
    has_f16 = any(each.data_type == onnx.TensorProto.FLOAT16 for each in model.graph.initializer)
    return max(F16_LIMIT if has_f16 else F32_LIMIT, min(noise, MOST_NOISE), 2 * spread)


def check(file: File, options: argparse.Namespace) -> bool:
    model = onnx.load(file.path, load_external_data=False)
    is_cut, noise, spread = any(each.name == "style" for each in model.graph.input), 0.0, 0.0
    whole, source = cut(file.path) if is_cut else (file.path, file.path)
    calls = calls_of(model, session_of(whole), options.length)
    for feeds, outputs in calls if is_cut else ():
        feeds |= {f"cut{index}": each for index, each in enumerate(outputs[1:])}

    def distance_of(session: onnxruntime.InferenceSession) -> float:
        return max(distance(outputs, session.run(None, feeds)) for feeds, outputs in calls)

    if any(node.op_type.startswith(ROUNDING_OPS) for node in model.graph.node):
        spread = distance_of(session_of(source, optimizes=True))
        if file.original:
            noise = distance_of(session_of(cut(file.original)[1] if is_cut else file.original))
    start = time.perf_counter()
    try:
        given = onnx.load_from_string(source) if isinstance(source, bytes) else source
        prepared = weft.onnx.prepare(given, options.device.upper(), precision=options.precision)
        error = float(np.max([distance(prepared.run(feeds), outputs) for feeds, outputs in calls]))
    except weft.Error as failure:
        print(f"{file.name:48} FAILED: {failure}", flush=True)
        return False
    matches: bool = error <= (options.limit or limit_of(model, noise, spread))
    cells = f"{error:9.1e} " + (f"{noise:9.1e} {spread:9.1e}" if noise or spread else " " * 19)
    cells += f" {time.perf_counter() - start:8.1f}"
    print(f"{file.name:48} {cells}  {'matches' if matches else 'DIFFERS'}", flush=True)
    return matches


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("source", choices=["hub", "variants", "files"])
    add("names", nargs="*", help=f"parts of the names of files; or of minilm, {', '.join(SEEDED)}; or paths")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is Weft's reference")
    add("--length", type=int, default=8, help="of the first call's sequences")
    add("--precision", choices=["f16", "bf16"])
    add("--limit", type=float, help="on the error, in place of each file's own")
    add("--folder", type=Path, help="where variants are kept")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    logging.disable(logging.WARNING)

    title = f"ONNX Runtime {onnxruntime.__version__}, Weft on {options.device}"
    print(f"{title:48} {'error':>9} {'noise':>9} {'spread':>9} {'seconds':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        files = {
            "hub": hub_files(options.names),
            "variants": variant_files(options.names, options.folder or Path(scratch)),
            "files": (File(each.removesuffix(".onnx")[-48:], Path(each)) for each in options.names),
        }
        verdicts = [check(file, options) for file in files[options.source]]
    print(f"{sum(verdicts)} of {len(verdicts)} match")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
