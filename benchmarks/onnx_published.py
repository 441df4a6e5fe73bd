#!/usr/bin/env python3
"""Checks ONNX files as people publish them against ONNX Runtime on the CPU, on seeded inputs of several sizes.

`hub` takes every file of some repositories of Hugging Face's hub. `variants` takes a model, and what ONNX Runtime's
optimizer and quantizer make of it. `files` takes paths.

The error is the largest relative L2 error of any output of any call. A file that computes in f32 matches within 1e-3,
and one in f16 within 3e-3. The spread is how far ONNX Runtime's own result moves when its optimizations are turned on.
A file that misses its limit is compared again in pieces, if it has steps at which onnx_pieces.py cuts.

Exits with 1 if a file does not match.
"""

import argparse
import functools
import logging
import math
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_inputs
import onnx_pieces
import onnx_variants
import onnxruntime
from onnx import version_converter
from onnx_inputs import Array, Feeds

import weft
import weft.onnx

F32_LIMIT, F16_LIMIT = 1e-3, 3e-3
MINILM = "Xenova/all-MiniLM-L6-v2"
VOICES = ["en_GB-cori-high", "en_US-ljspeech-high"]
VOICES += [f"en_US-{name}-medium" for name in ("bryce", "john", "kristin", "ljspeech", "norman")]

HUB = {
    MINILM: ["onnx/model", "onnx/model_quantized"],
    "Xenova/whisper-tiny": [
        f"onnx/{part}{kind}" for part in ("decoder_model_merged", "encoder_model") for kind in ("", "_quantized")
    ],
    "onnx-community/Kokoro-82M-v1.0-ONNX": ["onnx/model", "onnx/model_quantized"],
    "rhasspy/piper-voices": [f"en/{voice.replace('-', '/')}/{voice}" for voice in VOICES],
}
SEEDED = [*onnx_variants.TRANSFORMERS, "resnet18", "mobilenet_v2", "squeezenet1_1"]


@dataclass(frozen=True)
class File:
    name: str
    path: Path


def hub_files(patterns: Sequence[str]) -> Iterator[File]:
    from huggingface_hub import hf_hub_download

    for repository, files in HUB.items():
        for each in files:
            name = f"{repository.partition('/')[2]}/{Path(each).name}"
            if not patterns or any(pattern in name for pattern in patterns):
                yield File(name, Path(hf_hub_download(repository, f"{each}.onnx")))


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
            yield File(f"{name}/{kind}", path)


def session_of(model: onnx.ModelProto, optimizes: bool = False) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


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


def error_in_pieces(model: onnx.ModelProto, feeds: Feeds, prepare: Callable[..., weft.onnx.Model]) -> float:
    pieces = onnx_pieces.Pieces(model, feeds)
    if not pieces.cuts:
        return math.inf
    expected = session_of(pieces.whole).run(None, feeds)
    apart, given = pieces.apart(expected)
    pairs = zip(pieces.whole.graph.output, prepare(apart).run(feeds | given), expected, strict=True)
    return float(np.max([0 if pieces.excuses(port.name, a, b) else distance([a], [b]) for port, a, b in pairs]))


def check(file: File, options: argparse.Namespace) -> bool:
    model = onnx.load(file.path)
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = 0  # It gives ONNX Runtime leave to round activations.
    has_f16 = any(each.data_type == onnx.TensorProto.FLOAT16 for each in model.graph.initializer)
    limit = options.limit or (F16_LIMIT if has_f16 else F32_LIMIT)
    calls = calls_of(model, session_of(model), options.length)
    prepare = functools.partial(weft.onnx.prepare, device=options.device.upper(), precision=options.precision)
    try:
        prepared = prepare(file.path)
        errors = [float(np.max([distance(prepared.run(feeds), outputs) for feeds, outputs in calls]))]
        if not errors[0] <= limit:
            optimized = session_of(model, optimizes=True)
            errors.append(max(distance(optimized.run(None, feeds), outputs) for feeds, outputs in calls))
            errors.append(float(np.max([error_in_pieces(model, feeds, prepare) for feeds, _ in calls])))
    except weft.Error as failure:
        print(f"{file.name:48} FAILED: {failure}", flush=True)
        return False
    matches: bool = errors[-1] <= limit
    verdict = "DIFFERS" if not matches else "matches" if len(errors) == 1 else "matches in pieces"
    print(f"{file.name:48} {' '.join(f'{each:9.1e}' for each in errors):29}  {verdict}", flush=True)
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
    print(f"{title:48} {'error':>9} {'spread':>9} {'pieces':>9}")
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
