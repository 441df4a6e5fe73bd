#!/usr/bin/env python3
"""Checks the samples in f32 against timm and transformers, on models that fetch.py has downloaded.

ResNet-50's logits must match within 1e-3. A decoder's 32 greedy tokens must be equal on three prompts, and so must its
tokenizer's output on awkward and on random text. Exits with 1 if anything differs.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy
import torch

TOLERANCE = 1e-3
DECODER_TOLERANCE = 1e-4  # relative to the largest logit, which in GPT-2 is in the hundreds
TOKENS = 32
PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):\n    if n < 2:",
    "In 1969, after 8 years of work and more than one fatal accident, the engineers at Cape Kennedy finally saw",
]
AWKWARD = [
    "I'm sure they'll say it's JOHN'S, ''tis 'd'd",
    "  two  spaces,\ttabs\t\t\r\n\r\n and a tail   ",
    "1234567 3.14159 1,000,000 x2y22 \u0663\u0664\u0665 \u00bd \u2167 \u00b2",
    "na\u00efve nai\u0308ve Stra\u00dfe \u041f\u0440\u0438\u0432\u0435\u0442 \u65e5\u672c\u8a9e \u0939\u093f",
    "\U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001f1ef\U0001f1f5 \U0010ffff \ufffd \ufeff",
    "a\u00a0b\u2003 c\u3000\u3000d \u180e e\u0085f\u2028g \x1c\x1f h\x0b\x0c\x01\x04\x7f",
    "<|endoftext|>a <|endoftext|> <|endoftext <|im_start|>user\nHi<|im_end|>\n",
    "--tokens " + "a" * 3000 + " " * 500 + "!" * 700,
]

Verdicts = Iterator[tuple[bool, str]]


def run(program: Path, options: Sequence[object], operands: Sequence[object]) -> tuple[list[str], numpy.ndarray]:
    """The lines that a sample prints, and the logits that it writes."""
    with tempfile.NamedTemporaryFile() as logits:
        command = [program, "--type", "f32", "--logits", logits.name, *options, "--", *operands]
        output = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout
        return output.splitlines(), numpy.fromfile(logits.name, numpy.float32)


def generate(programs: Path, folder: Path, texts: list[str], count: int) -> tuple[list[list[int]], numpy.ndarray]:
    """For each text its tokens and then the new ones; and all logits."""
    lines, logits = run(programs / "generate", ["--ids", "--tokens", count], [folder, *texts])
    return [[int(word) for word in line.split()] for line in lines], logits


def check_classifier(programs: Path, folder: Path, images: list[Path]) -> Verdicts:
    import timm
    from PIL import Image

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    if not images:
        yield False, "give an image with --image"
    for image in images:
        expected = model(transform(Image.open(image).convert("RGB"))[None])[0].numpy()
        lines, logits = run(programs / "resnet50", [], [folder, image])
        error = numpy.abs(logits - expected).max()
        yield error <= TOLERANCE, f"{image.name}: logits within {error:.1e}; {lines[1].strip()}"


def check_tokenizer(programs: Path, folder: Path) -> Verdicts:
    from transformers import PreTrainedTokenizerFast

    # AutoTokenizer would replace parts of the file with those of the class that it picks.
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    generator = random.Random(0)
    pieces = [text[start : start + size] for text in AWKWARD[:-1] for size in (1, 3) for start in range(len(text))]
    texts = AWKWARD + ["".join(generator.choices(pieces, k=20)) for _ in range(1000)]
    found = generate(programs, folder, texts, 0)[0][::2]
    wrong = [text for text, tokens in zip(texts, found, strict=True) if tokens != tokenizer.encode(text)]
    yield not wrong, f"{len(texts) - len(wrong)} of {len(texts)} texts have equal tokens {wrong[:3] or ''}"


def check_decoder(programs: Path, folder: Path) -> Verdicts:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    for text in PROMPTS:
        (prompt, tokens), logits = generate(programs, folder, [text], TOKENS)
        expected = model.generate(
            torch.tensor([prompt]),
            attention_mask=torch.ones(1, len(prompt)),
            max_new_tokens=TOKENS,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        expected_tokens = expected.sequences[0, len(prompt) :].tolist()
        if tokens != expected_tokens:
            yield False, f"{text[:24]!r}: made {tokens}, not {expected_tokens}"
            continue
        exact = torch.cat(expected.logits).flatten().numpy()
        error = numpy.abs(logits - exact).max()
        is_close = error <= DECODER_TOLERANCE * numpy.abs(exact).max()
        yield is_close, f"{text[:24]!r}: {len(tokens)} equal tokens, and logits within {error:.1e}"


def check(programs: Path, folder: Path, images: list[Path]) -> Verdicts:
    if "pretrained_cfg" in json.loads((folder / "config.json").read_text(encoding="utf-8")):
        yield from check_classifier(programs, folder, images)
    else:
        yield from check_tokenizer(programs, folder)
        yield from check_decoder(programs, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="the models")
    parser.add_argument("--image", action="append", type=Path, default=[], help="for ResNet-50; may be repeated")
    parser.add_argument("--programs", type=Path, default=Path("build/test/samples/models"))
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    all_right = True
    for folder in arguments.folders:
        for is_right, report in check(arguments.programs.resolve(), folder, arguments.image):
            print(f"{'ok' if is_right else 'WRONG':6}{folder.name}: {report}", flush=True)
            all_right &= bool(is_right)
    sys.exit(0 if all_right else 1)


if __name__ == "__main__":
    main()
