#!/usr/bin/env python3
"""Checks and times the engine of samples/models on a batch of requests of mixed lengths. It needs no network.

It checks that each request, in a batch and short of pages, has the logits of its run alone; that some of them have
transformers' logits; and that nothing compiles after start-up. Then it compares tokens per second with transformers'
batched `generate`. Exits with 1 if a check fails.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy
from numpy.typing import NDArray

Request = dict[str, Any]
Floats: TypeAlias = NDArray[numpy.float32]
Verdicts = Iterator[tuple[bool, str]]

LIMITS = {"f32": 1e-3, "f16": 5e-2, "bf16": 0.25}  # on `errors`
CHECKED_TOKENS = 16  # of a request, at most
CHECKED_AGAINST_TRANSFORMERS = 32  # requests
SAMPLINGS: list[Request] = [
    {"temperature": 0},
    {"temperature": 0.8, "top_k": 40},
    {"temperature": 1.0, "top_p": 0.9},
    {"temperature": 1.2, "min_p": 0.05},
]
SIZES = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"]
SIZES += ["num_attention_heads", "num_key_value_heads"]
SHAPES = {
    "tiny": [512, 64, 96, 2, 4, 2],
    "smollm2-135m": [49152, 576, 1536, 30, 9, 3],
    "llama-3.2-1b": [128256, 2048, 8192, 16, 32, 8],
}


def write_seeded_model(folder: Path, shape: str) -> None:
    """A Llama whose tokens are bytes. Each layer keeps its input's size, so that all of them shape the logits."""
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer, models, pre_tokenizers

    vocabulary, width, hidden, layers, heads, kv_heads = SHAPES[shape]
    keys = width // heads * kv_heads
    generator = numpy.random.default_rng(0)

    def matrix(outputs: int, inputs: int, gain: float = 1) -> NDArray[numpy.float16]:
        values = generator.random((outputs, inputs), numpy.float32) - 0.5
        return (values * (gain * (12 / inputs) ** 0.5)).astype(numpy.float16)

    ones = numpy.ones(width, numpy.float16)
    weights = {"embed_tokens": matrix(vocabulary, width), "norm": ones}
    for index in range(layers):
        layer = {
            "input_layernorm": ones,
            "self_attn.q_proj": matrix(width, width, 2),  # an even attention would blur all tokens into one
            "self_attn.k_proj": matrix(keys, width),
            "self_attn.v_proj": matrix(keys, width),
            "self_attn.o_proj": matrix(width, width),
            "post_attention_layernorm": ones,
            "mlp.gate_proj": matrix(hidden, width),
            "mlp.up_proj": matrix(hidden, width),
            "mlp.down_proj": matrix(width, hidden),
        }
        weights |= {f"layers.{index}.{name}": values for name, values in layer.items()}
    folder.mkdir()
    stored = {f"model.{name}.weight": values for name, values in weights.items()}
    save_file(stored, str(folder / "model.safetensors"), {"format": "pt"})
    config = {"model_type": "llama", "max_position_embeddings": 8192, "tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config | dict(zip(SIZES, SHAPES[shape], strict=True))))
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))


def mixed_requests(arguments: argparse.Namespace) -> list[Request]:
    """Passages of the manual. Most prompts and answers are short, and a few are long."""
    from tokenizers import Tokenizer

    text = (Path(__file__).parent.parent / "docs/architecture.md").read_text(encoding="utf-8")
    tokens = Tokenizer.from_file(str(arguments.model / "tokenizer.json")).encode(text).ids
    generator = random.Random(0)
    requests = []
    for index in range(arguments.requests):
        length, answer = (1 + int(generator.random() ** 2 * most) for most in (arguments.prompt, arguments.tokens))
        start = generator.randrange(len(tokens) - length)
        prompt = tokens[start : start + length]
        requests.append({"id": index, "prompt": prompt, "max_tokens": answer, "ignore_eos": True})
    return requests


class Server:
    """`generate --requests -`, with an empty cache of kernels, and a log of all that it compiles."""

    def __init__(self, arguments: argparse.Namespace, folder: Path, *options: object) -> None:
        folder.mkdir()
        self._log, self._kernels = folder / "log", folder / "kernels"
        self._log.touch()
        settings = {"WEFT_LOG_INFO": "1", "WEFT_LOG_FILE": str(self._log), "WEFT_CACHE_DIR": str(self._kernels)}
        command = [arguments.programs / "generate", arguments.model, "--requests", "-", "--type", arguments.type]
        command += ["--capacity", arguments.prompt + arguments.tokens, "--sequences", arguments.sequences]
        command += ["--chunk", arguments.chunk, *options]
        pipe = subprocess.PIPE
        words = [str(word) for word in command]
        self._child = subprocess.Popen(
            words, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=os.environ | settings
        )

    def wait_for_start(self) -> str:
        assert self._child.stderr is not None
        greeting: str = self._child.stderr.readline().strip()
        if not greeting.startswith("Running"):
            sys.exit(f"generate did not start: {greeting}")
        self._at_start = self._compiled()
        return greeting

    def serve(self, requests: list[Request]) -> list[Request]:
        """All lines of the results."""
        assert self._child.stdout is not None
        text = "\n".join(map(json.dumps, requests))
        threading.Thread(target=lambda: print(text, file=self._child.stdin, flush=True), daemon=True).start()
        results, pending = [], len(requests)
        for line in self._child.stdout:
            results.append(result := json.loads(line))
            if "error" in result:
                sys.exit(result["error"])
            pending -= "finish_reason" in result
            if pending == 0:
                return results
        sys.exit(f"generate ended with status {self._child.wait()}: {self._child.communicate()[1]}")

    def check_compiling(self) -> Verdicts:
        plans, files = self._at_start
        later = [now - then for now, then in zip(self._compiled(), self._at_start, strict=True)]
        report = f"{plans} compilations and {files} cached files at start-up; {later[0]} and {later[1]} after it"
        yield plans > 0 and later == [0, 0], report
        log = self._log.read_text().splitlines()
        signs = ("(a last resort)", "each size is compiled when", "the bound plan is updated for each size")
        if slow := [line for line in log if any(sign in line for sign in signs)]:
            print(f"{len(slow)} plans or steps take a slow way", *slow[:4], sep="\n    ")

    def finish(self) -> str:
        summary = self._child.communicate()[1]
        if self._child.returncode != 0:
            sys.exit(f"generate ended with status {self._child.returncode}: {summary}")
        return summary.splitlines()[0]

    def _compiled(self) -> tuple[int, int]:
        return self._log.read_text().count("compiling for"), sum(path.is_file() for path in self._kernels.rglob("*"))


def errors(found: Floats, exact: Floats) -> Floats:
    """For each row, relative to its spread: a shift of all its logits means nothing."""
    spreads: Floats = (found - exact).std(axis=-1) / exact.std(axis=-1)
    return spreads


def check_logits(
    arguments: argparse.Namespace, server: Server, file: Path, plain: list[Request], model: Any
) -> Verdicts:
    import torch

    count = min(CHECKED_TOKENS, arguments.tokens)
    requests = [
        each
        | SAMPLINGS[index % len(SAMPLINGS)]
        | {"seed": index, "stream": True, "max_tokens": count - index % count // 2}
        for index, each in enumerate(plain)
    ]
    lines = server.serve(requests)
    lines += [line for each in requests for line in server.serve([each | {"id": len(requests) + each["id"]}])]
    draws = [line for line in lines if "token" in line]
    logits = numpy.memmap(file, numpy.float32, "r").reshape(len(draws), -1)
    rows: list[list[int]] = [[] for _ in range(2 * len(requests))]
    for row, draw in enumerate(draws):
        rows[draw["id"]].append(row)
    tokens = [[draws[row]["token"] for row in each] for each in rows]

    # Rounding may change a token, and from there on the two runs continue different texts.
    found, equal = [], 0
    for batched, alone in enumerate(range(len(requests), len(rows))):
        same = [first == second for first, second in zip(tokens[batched], tokens[alone], strict=True)]
        shared = len(same) if all(same) else same.index(False) + 1
        equal += all(same)
        found.append(errors(logits[rows[batched][:shared]], logits[rows[alone][:shared]]))
    error, limit = numpy.concatenate(found), LIMITS[arguments.type]
    report = f"{len(requests)} requests match their runs alone within {error.max():.1e} (limit {limit:.0e})"
    yield error.max() <= limit, f"{report} in {len(error)} of {len(draws) // 2} rows; {equal} have the same tokens"

    def exact_logits(prompt: list[int], made: list[int]) -> Floats:
        ids = torch.tensor([prompt + made[:-1]], device=model.device)
        result: Floats = model(ids, use_cache=False, logits_to_keep=len(made)).logits[0].cpu().numpy()
        return result

    chosen = range(min(CHECKED_AGAINST_TRANSFORMERS, len(requests)))
    exact = [exact_logits(requests[index]["prompt"], tokens[index]) for index in chosen]
    worst = numpy.concatenate([errors(logits[rows[index]], exact[index]) for index in chosen]).max()
    # The check must be able to fail: after another request's prompt, as from its pages, the logits must miss the limit.
    controls = [errors(exact_logits(requests[index - 1]["prompt"], tokens[index]), exact[index]) for index in chosen]
    control = numpy.median(numpy.concatenate(controls))
    report = f"{len(chosen)} match transformers in f32 within {worst:.1e}; after the wrong prompt, {control:.1e}"
    yield worst <= limit < control, report


def time_weft(server: Server, requests: list[Request]) -> float:
    server.serve(requests[:8])
    started = time.perf_counter()
    results = server.serve(requests)
    seconds = time.perf_counter() - started
    rate = sum(len(result["tokens"]) for result in results) / seconds
    waits = sorted(1e3 * result["first_token_seconds"] for result in results)
    print(
        f"Weft          {rate:8.0f} tokens/s in {seconds:.2f} s; first token after {waits[0]:.1f} ms at least,", end=""
    )
    print(f" {statistics.median(waits):.1f} at the median, {waits[-1]:.1f} at most")
    return rate


def time_transformers(model: Any, requests: list[Request]) -> float:
    """All in one batch, padded on the left. Only the tokens that were asked for count."""
    import torch
    from transformers import GenerationConfig

    torch.backends.cuda.enable_cudnn_sdp(False)  # which would build a kernel for each new length
    model.generation_config = GenerationConfig(pad_token_id=0)  # greedy, and with no token that stops it
    longest = max(len(each["prompt"]) for each in requests)
    padded = torch.tensor([[-1] * (longest - len(each["prompt"])) + each["prompt"] for each in requests])
    ids, mask = padded.clamp(min=0).to(model.device), (padded >= 0).long().to(model.device)
    steps = max(each["max_tokens"] for each in requests)
    for count in (2, steps):
        started = time.perf_counter()
        model.generate(ids, attention_mask=mask, max_new_tokens=count).cpu()
        seconds = time.perf_counter() - started
    rate: float = sum(each["max_tokens"] for each in requests) / seconds
    print(f"transformers  {rate:8.0f} tokens/s in {seconds:.2f} s, for {steps} steps of one batch")
    return rate


def run(arguments: argparse.Namespace, work: Path) -> Verdicts:
    started = time.monotonic()
    if arguments.model is None:
        arguments.model = work / arguments.shape
        write_seeded_model(arguments.model, arguments.shape)
    few_pages = (arguments.prompt + arguments.tokens) * max(1, arguments.sequences // 8)
    checked = Server(arguments, work / "checked", "--logits", work / "logits", "--cache", few_pages)
    timed = Server(arguments, work / "timed", *(["--profile", arguments.profile] if arguments.profile else []))

    # These load while the servers compile.
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_grad_enabled(False)
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model.to(arguments.device).eval()
    requests = mixed_requests(arguments)
    greeting = checked.wait_for_start()
    timed.wait_for_start()
    print(f"{greeting} Ready after {time.monotonic() - started:.0f} s", flush=True)
    if "CPU reference" in greeting and arguments.device == "cuda":
        sys.exit("give --device cpu, with few and short requests")

    yield from check_logits(arguments, checked, work / "logits", requests, model)
    if arguments.device == "cuda":
        yield from checked.check_compiling()
    print(checked.finish())

    read, made = sum(len(each["prompt"]) for each in requests), sum(each["max_tokens"] for each in requests)
    print(f"{len(requests)} requests read {read} tokens and make {made}, at most {arguments.sequences} at once:")
    ours = time_weft(timed, requests)
    if arguments.device == "cuda":
        yield from timed.check_compiling()
    timed.serve([{"prompt": [0], "max_tokens": 1}] * arguments.sequences)  # the last batch is profiled
    timed.finish()
    dtype = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[arguments.type]
    theirs = time_transformers(model.to(dtype), requests)
    print(f"Weft is {ours / theirs:.2f} times as fast. All took {time.monotonic() - started:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", type=Path, help="a decoder's folder; unless given, a seeded one is written")
    parser.add_argument("--shape", choices=SHAPES, default="smollm2-135m", help="of the seeded model")
    parser.add_argument("--programs", type=Path, default=Path("build/test/samples/models"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--type", choices=LIMITS, default="f16")
    parser.add_argument("--requests", type=int, default=256)
    parser.add_argument("--prompt", type=int, default=512, help="the most tokens in a prompt")
    parser.add_argument("--tokens", type=int, default=128, help="the most tokens in an answer")
    parser.add_argument("--sequences", type=int, default=64, help="the most requests in one of Weft's batches")
    parser.add_argument("--chunk", type=int, default=512, help="the most tokens in one")
    parser.add_argument("--profile", type=Path, help="a file for the steps of a batch with a token of each sequence")
    arguments = parser.parse_args()
    if not (arguments.programs / "generate").exists():
        parser.error(f"there is no {arguments.programs / 'generate'}")
    arguments.programs = arguments.programs.resolve()
    if arguments.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    all_right = True
    with tempfile.TemporaryDirectory() as work:
        for is_right, report in run(arguments, Path(work)):
            print(f"{'ok' if is_right else 'WRONG':6}{report}", flush=True)
            all_right &= bool(is_right)
    sys.exit(0 if all_right else 1)


if __name__ == "__main__":
    main()
