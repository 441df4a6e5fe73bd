#!/usr/bin/env python3
"""Times samples/models' `generate` alone at batch 1 in bf16, on Llama shapes with seeded weights. It needs only NumPy.

It checks that each run makes the same tokens, and not that they are right: `models.py prepare` does that.
"""

import argparse
import json
import math
import statistics
import struct
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy
from models import LETTERS, ContenderError, Process, failure_noted, failures, prompt_of

Tensors = dict[str, tuple[int, ...]]


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    kv_heads: int
    hidden: int
    vocabulary: int
    is_tied: bool


SHAPES = {
    "1B": Shape(16, 2048, 32, 8, 8192, 128256, True),  # Llama 3.2
    "8B": Shape(32, 4096, 32, 8, 14336, 128256, False),  # Llama 3.1
    "tiny": Shape(2, 64, 4, 2, 96, 499, True),
}
RUN = 1_000_003  # elements that are copied from the pool at a time


def shards_of(shape: Shape) -> list[Tensors]:
    width, kv_width = shape.width, shape.width // shape.heads * shape.kv_heads
    layer: Tensors = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (kv_width, width),
        "self_attn.v_proj": (kv_width, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (shape.hidden, width),
        "mlp.up_proj": (shape.hidden, width),
        "mlp.down_proj": (width, shape.hidden),
    }
    shards: list[Tensors] = [{"model.embed_tokens.weight": (shape.vocabulary, width), "model.norm.weight": (width,)}]
    if not shape.is_tied:
        shards.append({"lm_head.weight": (shape.vocabulary, width)})
    return shards + [
        {f"model.layers.{index}.{name}.weight": dims for name, dims in layer.items()} for index in range(shape.layers)
    ]


def write_shard(path: Path, tensors: Tensors, seed: int) -> None:
    """Scales are ones, and a matrix keeps the size of what it multiplies."""
    header, end = {}, 0
    for name, dims in tensors.items():
        start, end = end, end + 2 * math.prod(dims)
        header[name] = {"dtype": "BF16", "shape": dims, "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    random = numpy.random.default_rng(seed)
    normal = random.standard_normal(2 * RUN, numpy.float32)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        for dims in tensors.values():
            values = normal * dims[1] ** -0.5 if len(dims) == 2 else numpy.ones_like(normal)
            pool = (values.view(numpy.uint32) >> 16).astype(numpy.uint16)
            for left in range(math.prod(dims), 0, -RUN):
                file.write(pool[random.integers(RUN) :][: min(left, RUN)].data)


def write_model(folder: Path, shape: Shape) -> None:
    config = {
        "model_type": "llama",
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.width,
        "intermediate_size": shape.hidden,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "tie_word_embeddings": shape.is_tied,
    }
    vocabulary = {letter: index for index, letter in enumerate(LETTERS)}
    tokenizer = {"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": vocabulary, "merges": []}}
    shards = {f"model-{index}.safetensors": tensors for index, tensors in enumerate(shards_of(shape))}
    index = {"metadata": {}, "weight_map": {name: file for file, tensors in shards.items() for name in tensors}}
    folder.mkdir()
    for name, content in (("config", config), ("tokenizer", tokenizer), ("model.safetensors.index", index)):
        (folder / f"{name}.json").write_text(json.dumps(content))
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_shard, [folder / file for file in shards], shards.values(), range(len(shards))))


def start(arguments: argparse.Namespace, folder: Path, effort: str) -> Process:
    command = [arguments.programs / "generate", "--type", "bf16", "--ids", "--tokens", arguments.tokens]
    command += ["--capacity", arguments.capacity]
    command += ["--profile", arguments.out / f"llama_{folder.name}_{effort}.txt"] if arguments.out else []
    command += ["--tune"] if effort == "tuned" else []
    return Process(f"Llama {folder.name}, {effort}", [*command, folder], arguments.patience)


def measure(arguments: argparse.Namespace, process: Process) -> None:
    answers, rates = zip(*(process.answer(prompt_of(arguments)) for _ in range(arguments.rounds)), strict=True)
    if len(answers[0]) != arguments.tokens or any(answer != answers[0] for answer in answers):
        raise ContenderError("the runs made different tokens, or too few")
    median = statistics.median(rates)
    print(
        f"{process.name:20}{median:8.1f} tokens/s ({min(rates):.1f} to {max(rates):.1f}),"
        f" {1e6 / median:.0f} us a token; {len(set(answers[0]))} distinct tokens",
        flush=True,
    )
    process.finish()  # which is when it profiles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=Path, default=Path("build/test/samples/models"))
    parser.add_argument("--work", type=Path, help="for the weights, which are deleted afterwards: 19 GB")
    parser.add_argument("--out", type=Path, help="a folder for the profiles")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["1B", "8B"])
    parser.add_argument("--efforts", nargs="+", choices=["quick", "tuned"], default=["quick"])
    parser.add_argument("--capacity", type=int, default=512)
    parser.add_argument("--prompt", type=int, default=130, help="tokens")
    parser.add_argument("--tokens", type=int, default=256, help="that each timed run makes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--patience", type=float, default=300, help="the seconds after which a run is killed")
    arguments = parser.parse_args()
    if arguments.tokens < 2 or arguments.prompt + arguments.tokens > arguments.capacity:
        parser.error("--tokens must be 2 or more, and fit --capacity after the prompt")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)

    started = time.monotonic()
    with tempfile.TemporaryDirectory(dir=arguments.work) as work:
        for name in dict.fromkeys(arguments.shapes):
            folder = Path(work) / name
            write_model(folder, SHAPES[name])
            for effort in arguments.efforts:
                with failure_noted(f"Llama {name}, {effort}"):
                    process = start(arguments, folder, effort)
                    print(f"after {time.monotonic() - started:.0f} s: starting {process.name}", flush=True)
                    try:
                        print(process.read_until("^Running")[-1], flush=True)
                        measure(arguments, process)
                    finally:
                        process.stop()
    print(f"It took {time.monotonic() - started:.0f} s; failed: {'; '.join(failures) or 'nothing'}")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
