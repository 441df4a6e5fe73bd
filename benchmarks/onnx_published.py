#!/usr/bin/env python3
"""Checks ONNX files as people publish them against ONNX Runtime on the CPU, on seeded inputs of several sizes.

`hub` takes every file of some repositories of Hugging Face's hub. `variants` takes a model, and what ONNX Runtime's
optimizer and quantizer make of it. `files` takes paths.

The error is the largest relative L2 error of any output of any call. A file that computes in f32 matches within 1e-3.
One that rounds its activations, to f16 or to 8 bits, turns a last bit of difference into a whole step. Its limit is the
larger of that and of its noise: how far it is from the f32 file that it was made from, both in ONNX Runtime.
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
from onnx_inputs import Array, Feeds

import weft
import weft.onnx

LIMIT = 1e-3
ROUNDING_OPS = ("Quantize", "QLinear", "QAttention")  # parts of their names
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
            original.write_bytes(next(hub_files([MINILM.partition("/")[2]])).path.read_bytes())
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


def session_of(path: Path) -> onnxruntime.InferenceSession:
    """It runs the ops as they are written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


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
    for _ in range(2 if onnx_inputs.is_decoder(model) else 0 if "input_features" in feeds else 1):
        outputs = dict(zip((each.name for each in model.graph.output), calls[-1][1], strict=True))
        is_decoder = onnx_inputs.is_decoder(model)
        feeds = onnx_inputs.next_step(feeds, outputs) if is_decoder else onnx_inputs.feeds_for(model, 1, length + 3, 9)
        calls.append((feeds, session.run(None, feeds)))
    return calls


def rounds_activations(model: onnx.ModelProto) -> bool:
    has_f16 = any(each.data_type == onnx.TensorProto.FLOAT16 for each in model.graph.initializer)
    return has_f16 or any(node.op_type.startswith(("DynamicQuantize", *ROUNDING_OPS)) for node in model.graph.node)


def check(file: File, options: argparse.Namespace) -> bool:
    model = onnx.load(file.path, load_external_data=False)
    calls, noise = calls_of(model, session_of(file.path), options.length), math.nan
    if file.original and rounds_activations(model):
        original = session_of(file.original)
        noise = max(distance(outputs, original.run(None, feeds)) for feeds, outputs in calls)
    start = time.perf_counter()
    try:
        prepared = weft.onnx.prepare(file.path, options.device.upper(), precision=options.precision)
        error = float(np.max([distance(prepared.run(feeds), outputs) for feeds, outputs in calls]))
    except weft.Error as failure:
        print(f"{file.name:48} FAILED: {failure}", flush=True)
        return False
    matches: bool = error <= max(options.limit, noise if math.isfinite(noise) else 0)
    cells = f"{error:9.1e} {'' if math.isnan(noise) else f'{noise:.1e}':>9} {time.perf_counter() - start:8.1f}"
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
    add("--limit", type=float, default=LIMIT)
    add("--folder", type=Path, help="where variants are kept")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    logging.disable(logging.WARNING)

    title = f"ONNX Runtime {onnxruntime.__version__}, Weft on {options.device}"
    print(f"{title:48} {'error':>9} {'noise':>9} {'seconds':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        files = {
            "hub": hub_files(options.names),
            "variants": variant_files(options.names, options.folder or Path(scratch)),
            "files": (File(Path(each).stem, Path(each)) for each in options.names),
        }
        verdicts = [check(file, options) for file in files[options.source]]
    print(f"{sum(verdicts)} of {len(verdicts)} match")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
