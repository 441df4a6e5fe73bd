#!/usr/bin/env python3
"""Checks ONNX files as people publish them against ONNX Runtime on the CPU, on seeded inputs of several sizes.

`hub` takes the files of some repositories of Hugging Face's hub, and `wheels` every file in some packages of PyPI.
`variants` takes a model, and what ONNX Runtime's optimizer and quantizer make of it. `files` takes paths.

The error is the largest relative L2 error of any output of any call. A file that computes in f32 matches within 1e-3,
and one in f16 within 3e-3. For a file that does not, the noise is how far ONNX Runtime's own result moves when the last
bits of its weights change, or when it optimizes. The file is then compared in pieces, where onnx_pieces.py cuts it.
It is "unstable" if the pieces match and the error is within 3 times the noise. Otherwise it differs.

Exits with 1 if a file differs or fails.
"""

import argparse
import copy
import functools
import logging
import math
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_inputs
import onnx_pieces
import onnx_variants
import onnxruntime
from onnx import numpy_helper, version_converter
from onnx_inputs import Array, Feeds

import weft
import weft.onnx

F32_LIMIT, F16_LIMIT = 1e-3, 3e-3
NOISE_FACTOR, NOISE_TRIALS = 3, 8
MATCHES, UNSTABLE = "matches", "unstable"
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
WHEELS = ["basic-pitch==0.4.0", "magika==1.0.3", "rapidocr-onnxruntime==1.4.4", "silero-vad==6.3"]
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


def wheel_files(patterns: Sequence[str], folder: Path) -> Iterator[File]:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", f"--dest={folder}"]
    subprocess.run([*pip, *WHEELS], check=True)
    for wheel in sorted(folder.glob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            for member in sorted(each for each in archive.namelist() if each.endswith(".onnx")):
                name = f"{wheel.name.partition('-')[0].partition('_onnx')[0]}/{Path(member).stem}"
                if not patterns or any(pattern in name for pattern in patterns):
                    yield File(name, Path(archive.extract(member, folder)))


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


def with_other_last_bits(model: onnx.ModelProto, seed: int) -> onnx.ModelProto:
    """Of its f32 weights and scales. Other small tensors may be exponents or sizes."""
    random, changed = np.random.default_rng(seed), copy.deepcopy(model)
    for tensor in changed.graph.initializer:
        is_weight = math.prod(tensor.dims) >= 16 or tensor.name.endswith("_scale")
        if tensor.data_type == onnx.TensorProto.FLOAT and is_weight:
            array = numpy_helper.to_array(tensor)
            bits = array.view(np.int32) ^ (random.integers(0, 2, array.shape, np.int32) * (array != 0))
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(bits).view(np.float32), tensor.name))
    return changed


def noise_of(model: onnx.ModelProto, calls: Sequence[tuple[Feeds, list[Array]]], enough: float) -> float:
    """The trials stop once it is `enough`. One that changes a shape does not count."""
    noise = 0.0
    for seed in range(NOISE_TRIALS + 1):
        session = session_of(with_other_last_bits(model, seed)) if seed else session_of(model, optimizes=True)
        distances = (distance(session.run(None, feeds), outputs) for feeds, outputs in calls)
        if (noise := max([noise, *filter(math.isfinite, distances)])) >= enough:
            break
    return noise


def error_in_pieces(model: onnx.ModelProto, feeds: Feeds, prepare: Callable[..., weft.onnx.Model]) -> float:
    pieces = onnx_pieces.Pieces(model, feeds)
    if not pieces.cuts:
        return math.inf
    expected = session_of(pieces.whole).run(None, feeds)
    apart, given = pieces.apart(expected)
    pairs = zip(pieces.whole.graph.output, prepare(apart).run(feeds | given), expected, strict=True)
    return float(np.max([0 if pieces.excuses(port.name, a, b) else distance([a], [b]) for port, a, b in pairs]))


def check(file: File, options: argparse.Namespace) -> str:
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
            errors.append(noise_of(model, calls, enough=errors[0]))
            errors.append(float(np.max([error_in_pieces(model, feeds, prepare) for feeds, _ in calls])))
    except weft.Error as failure:
        print(f"{file.name:48} FAILED: {failure}", flush=True)
        return "FAILED"
    is_unstable = len(errors) > 1 and errors[0] <= NOISE_FACTOR * errors[1] and errors[2] <= limit
    verdict = MATCHES if len(errors) == 1 else UNSTABLE if is_unstable else "DIFFERS"
    print(f"{file.name:48} {' '.join(f'{each:9.1e}' for each in errors):29}  {verdict}", flush=True)
    return verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("source", choices=["hub", "wheels", "variants", "files"])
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
    print(f"{title:48} {'error':>9} {'noise':>9} {'pieces':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        files = {
            "hub": hub_files(options.names),
            "wheels": wheel_files(options.names, Path(scratch)),
            "variants": variant_files(options.names, options.folder or Path(scratch)),
            "files": (File(each.removesuffix(".onnx")[-48:], Path(each)) for each in options.names),
        }
        verdicts = [check(file, options) for file in files[options.source]]
    whole, unstable = verdicts.count(MATCHES), verdicts.count(UNSTABLE)
    print(f"{whole} of {len(verdicts)} match, {unstable} are unstable, {len(verdicts) - whole - unstable} do neither")
    return 0 if verdicts and whole + unstable == len(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
