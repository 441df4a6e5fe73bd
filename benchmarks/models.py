#!/usr/bin/env python3
"""Checks and times the programs of samples/models in f16 against PyTorch. It needs no network.

prepare  Makes GPT-2 (124M) and a Llama-style model (1B) with seeded weights, checks Weft's logits at each of 32 steps,
         checks ResNet-50 if given one, and fills Inductor's cache. Other processes may use the GPU meanwhile.
time     Compares tokens per second at batch 1, and writes Weft's profiles. It needs a quiet GPU.

Every contender is a process of its own, so one's failure stops no other. Exits with 1 if anything failed or a decoder
missed its target. With `--device cpu` the decoders are tiny, and the times only show that the script works.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

TARGET = 1.3
DECODERS = ("gpt2", "llama")
ATTENTIONS = ("sdpa", "eager")
LETTERS = [chr(code) for code in range(ord("!"), ord("~") + 1)]  # each is one token

failures: list[str] = []


class ContenderError(Exception):
    pass


@contextmanager
def failure_noted(name: str) -> Iterator[None]:
    try:
        yield
    except (ContenderError, OSError) as error:
        failures.append(name)
        print(f"FAILED {name}: {error}", flush=True)


class Process:
    """A child that is killed once it has lived for `--patience` seconds."""

    def __init__(self, name: str, command: Sequence[object], patience: float) -> None:
        self.name = name
        self._child = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        watchdog = threading.Timer(patience, self._child.kill)
        watchdog.daemon = True
        watchdog.start()

    def read_until(self, pattern: str) -> list[str]:
        """The lines up to and with the first that matches."""
        assert self._child.stdout is not None
        lines = []
        for line in self._child.stdout:
            lines.append(line.rstrip())
            if re.search(pattern, line):
                return lines
        raise ContenderError("\n".join([f"it ended with status {self._child.wait()}", *lines[-25:]]))

    def answer(self, prompt: str) -> tuple[list[int], float]:
        """The new tokens, and how many were made in a second."""
        print(prompt, file=self._child.stdin, flush=True)
        *_, tokens, report = self.read_until(" tokens/s")
        return [int(word) for word in tokens.split()], float(report.partition(" tokens/s")[0].split()[-1])

    def finish(self) -> None:
        output = self._child.communicate()[0]
        if self._child.returncode != 0:
            raise ContenderError(f"it ended with status {self._child.returncode}\n{output[-2000:]}")

    def stop(self) -> None:
        """For a child that has nothing more to give."""
        self._child.kill()
        self._child.wait()


def prompt_of(arguments: argparse.Namespace) -> str:
    return "".join(random.Random(0).choices(LETTERS, k=arguments.prompt))


def start_pytorch(arguments: argparse.Namespace, job: str, model: str, attention: str = "sdpa") -> Process:
    settings = {**vars(arguments), "job": job, "model": model, "attention": attention}
    settings |= {"prompt": prompt_of(arguments), "letters": LETTERS}
    command = [sys.executable, "-u", Path(__file__).with_name("torch_models.py"), json.dumps(settings, default=str)]
    name = f"{model}, transformers with {attention} attention" if job == "decode" else model
    return Process(name, command, arguments.patience)


def start_weft(arguments: argparse.Namespace, model: str, effort: str) -> Process:
    command = [arguments.programs / "generate", "--type", "f16", "--ids", "--tokens", arguments.tokens]
    command += ["--capacity", arguments.capacity, "--profile", arguments.out / f"{model}_decode_{effort}.txt"]
    command += ["--tune"] if effort == "tuned" else []
    return Process(f"{model}, Weft {effort}", [*command, arguments.work / model], arguments.patience)


def prepare(arguments: argparse.Namespace) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(max(1, (os.cpu_count() or 1) // 4))
    jobs = [start_pytorch(arguments, "check_decoder", model) for model in arguments.models]
    if arguments.resnet50:
        jobs.append(start_pytorch(arguments, "check_resnet50", "resnet50"))
    jobs += [start_pytorch(arguments, "decode", model, each) for model in arguments.models for each in ATTENTIONS]
    for job in jobs:
        with failure_noted(job.name):
            print(f"{job.name}: {job.read_until('^(Right|Running)')[-1]}", flush=True)
        job.stop()


def check_tokens(tokens: list[int], checked: Path) -> int:
    """Returns for how many steps they follow the run that `prepare` checked. They may leave it only at a near tie."""
    steps = json.loads(checked.read_text())
    for index, (token, step) in enumerate(zip(tokens, steps, strict=False)):
        if token not in step["near_ties"]:
            raise ContenderError(f"token {index} is {token}, not one of {step['near_ties']}")
        if token != step["token"]:
            return index + 1
    return min(len(tokens), len(steps))


def race(arguments: argparse.Namespace, model: str, contenders: list[Process]) -> None:
    rates: dict[Process, list[float]] = {contender: [] for contender in contenders}
    verified = {}
    for _ in range(arguments.rounds):
        for contender in list(rates):
            earlier = rates.pop(contender)  # it stays out if it fails
            with failure_noted(contender.name):
                tokens, rate = contender.answer(prompt_of(arguments))
                verified[contender] = check_tokens(tokens, arguments.work / model / "checked.json")
                rates[contender] = [*earlier, rate]
    medians = {contender.name: statistics.median(each) for contender, each in rates.items()}
    for contender, each in rates.items():
        median = medians[contender.name]
        print(
            f"{contender.name:42}{median:8.1f} tokens/s ({min(each):.1f} to {max(each):.1f}),"
            f" {1e6 / median:.0f} us a token; {verified[contender]} tokens verified"
        )
    with failure_noted(model):
        ours = [rate for name, rate in medians.items() if "Weft" in name]
        theirs = [rate for name, rate in medians.items() if "Weft" not in name]
        if not ours or not theirs:
            raise ContenderError("one side has no result")
        ratio = max(ours) / max(theirs)
        print(f"{model}: Weft's best is {ratio:.2f} times as fast as transformers' best", flush=True)
        if ratio < TARGET and arguments.device == "cuda":
            raise ContenderError(f"the target is {TARGET}")


def measure(arguments: argparse.Namespace) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # all kernels are in the cache, and a pool is slow to start
    ready: dict[str, list[Process]] = {model: [] for model in arguments.models}

    def enter(model: str, contender: Process) -> None:
        with failure_noted(contender.name):
            print(f"{contender.name}: {contender.read_until('^Running')[-1]}", flush=True)
            ready[model].append(contender)

    # Weft tunes one model at a time, while the others load and trace on the CPU.
    waiting = [(model, start_pytorch(arguments, "decode", model, each)) for model in ready for each in ATTENTIONS]
    waiting += [(model, start_weft(arguments, model, "quick")) for model in ready if "quick" in arguments.efforts]
    for model in ready if "tuned" in arguments.efforts else []:
        enter(model, start_weft(arguments, model, "tuned"))
    for model, contender in waiting:
        enter(model, contender)

    print(f"{arguments.tokens} tokens after a prompt of {arguments.prompt}, with caches for {arguments.capacity}:")
    for model, contenders in ready.items():
        race(arguments, model, contenders)
    for contenders in ready.values():
        for contender in contenders:
            if "Weft" in contender.name and contender.name not in failures:
                with failure_noted(contender.name):
                    contender.finish()  # which is when it profiles
            else:
                contender.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("phase", choices=["prepare", "time"])
    parser.add_argument("--programs", type=Path, default=Path("build/test/samples/models"))
    parser.add_argument("--work", type=Path, default=Path("build/seeded"), help="for weights and caches: 3 GB")
    parser.add_argument("--out", type=Path, default=Path("build/seeded"), help="for the profiles")
    parser.add_argument("--resnet50", type=Path, help="a folder from samples/models/fetch.py")
    parser.add_argument("--image", type=Path, help="a JPEG or PNG, which --resnet50 needs")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--models", nargs="*", choices=DECODERS, default=DECODERS)
    parser.add_argument("--efforts", nargs="+", choices=["quick", "tuned"], default=["quick", "tuned"])
    parser.add_argument("--coordinate-descent", action="store_true", help="Inductor's tuning, which takes minutes")
    # The timed tokens see caches that are half full on average, as a run that fills them does.
    parser.add_argument("--capacity", type=int, default=512)
    parser.add_argument("--prompt", type=int, default=130, help="tokens")
    parser.add_argument("--tokens", type=int, default=256, help="that each timed run makes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--patience", type=float, default=600, help="the seconds after which a contender is killed")
    arguments = parser.parse_args()
    if arguments.resnet50 and not arguments.image:
        parser.error("--resnet50 needs --image")
    if arguments.tokens < 2 or arguments.prompt + max(arguments.tokens, 32) > arguments.capacity:
        parser.error("--tokens must be 2 or more, and fit --capacity after the prompt, as must 32")
    arguments.programs = arguments.programs.resolve()
    if not (arguments.programs / "generate").exists():
        parser.error(f"there is no {arguments.programs / 'generate'}")

    for folder in (arguments.work, arguments.out):
        folder.mkdir(parents=True, exist_ok=True)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(arguments.work.resolve() / "inductor")
    os.environ["WEFT_CACHE_DIR"] = str(arguments.work.resolve() / "weft")
    if arguments.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    started = time.monotonic()
    (prepare if arguments.phase == "prepare" else measure)(arguments)
    print(f"{arguments.phase} took {time.monotonic() - started:.0f} s; failed: {'; '.join(failures) or 'nothing'}")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
