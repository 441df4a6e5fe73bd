"""The PyTorch side of models.py, which starts one process of this for each job and passes its settings as JSON."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy
import torch
from torch import Tensor

CHECKED_STEPS = 32
LIMIT = 2e-2  # on the error of one step's logits, relative to their length
NEAR_TIE = 0.1  # the logits' standard deviation is about 1

# meta-llama/Llama-3.2-1B's
LLAMA = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 500000.0,
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}
CONFIGS: dict[tuple[str, str], dict[str, Any]] = {
    ("gpt2", "cuda"): {},  # the defaults are the 124M model's
    ("llama", "cuda"): LLAMA,
    ("gpt2", "cpu"): {"vocab_size": 499, "n_embd": 64, "n_head": 4, "n_layer": 2},
    ("llama", "cpu"): LLAMA
    | {"vocab_size": 499, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
    | {"num_attention_heads": 4, "num_key_value_heads": 2},
}


def seeded_model(settings: SimpleNamespace) -> Any:
    """The same in every process. Each layer keeps its input's size, so that all of them shape the logits."""
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = CONFIGS[settings.model, settings.device]
    config = AutoConfig.for_model(settings.model, **sizes, bos_token_id=None, eos_token_id=None)
    with torch.device(settings.device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float16, attn_implementation=settings.attention)
    generator = torch.Generator(settings.device).manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.normal_(0 if name.endswith("bias") else 1, 0.05, generator=generator)
            continue
        inputs = weight.shape[0 if ".c_" in name else 1]  # GPT-2's layers are [in, out]
        weight.normal_(0, inputs**-0.5, generator=generator)
        # Longer queries sharpen attention. An even one would blur all tokens into one.
        if "q_proj" in name:
            weight *= 2
        if "c_attn" in name:
            weight[:, :inputs] *= 2
    return model.eval()


def vocabulary(settings: SimpleNamespace, model: Any) -> dict[str, int]:
    spacing = model.config.vocab_size // len(settings.letters)
    return {letter: index * spacing for index, letter in enumerate(settings.letters)}


def run_weft(settings: SimpleNamespace, program: str, words: Sequence[object]) -> tuple[list[str], Tensor]:
    """The lines that a sample prints, and the logits that it writes."""
    with tempfile.NamedTemporaryFile() as logits:
        command = [Path(settings.programs) / program, "--type", "f16", "--logits", logits.name, *words]
        result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
        if result.returncode != 0 or ("CPU reference" in result.stderr) != (settings.device == "cpu"):
            sys.exit(f"{program} ended with status {result.returncode}: {result.stderr}")
        return result.stdout.splitlines(), torch.from_numpy(numpy.fromfile(logits.name, numpy.float32))


def errors(found: Tensor, exact: Tensor) -> Tensor:
    return (found - exact).norm(dim=-1) / exact.norm(dim=-1)


def conclude(is_right: bool, report: str) -> None:
    print(f"{'Right' if is_right else 'Wrong'}: {report}")
    sys.exit(0 if is_right else 1)


def check_decoder(settings: SimpleNamespace) -> None:
    """Saves the model, lets Weft make tokens, and compares its logits with transformers' on those tokens."""
    model = seeded_model(settings)
    folder = Path(settings.work) / settings.model
    model.save_pretrained(folder, max_shard_size=model.num_parameters())  # half of its bytes
    tokenizer = {"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": vocabulary(settings, model), "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    options = ["--ids", "--tokens", CHECKED_STEPS, "--capacity", settings.capacity]
    lines, logits = run_weft(settings, "generate", [*options, "--", folder, settings.prompt])
    prompt, tokens = ([int(word) for word in line.split()] for line in lines)
    found = logits.view(CHECKED_STEPS, -1)

    def logits_after(first: list[int]) -> Tensor:
        ids = torch.tensor([first + tokens[:-1]], device=settings.device)
        return model(ids, use_cache=False, logits_to_keep=CHECKED_STEPS).logits[0].float().cpu()

    halves = logits_after(prompt)
    model.float()
    exact = logits_after(prompt)
    # The check must be able to fail: the prompt in another order, which only attention sees, has to miss the limit.
    control = errors(logits_after(prompt[-2::-1] + prompt[-1:]), exact).min()

    near_ties = [torch.nonzero(row >= row.max() - NEAR_TIE).flatten().tolist() for row in exact]
    steps = [{"token": token, "near_ties": ties} for token, ties in zip(tokens, near_ties, strict=True)]
    (folder / "checked.json").write_text(json.dumps(steps))
    error = errors(found, exact).max()
    is_greedy = tokens == found.argmax(-1).tolist()
    conclude(
        bool(error <= LIMIT < control) and is_greedy,
        f"{model.num_parameters() / 1e6:.1f}M weights, {CHECKED_STEPS} steps, {len(set(tokens))} distinct tokens"
        f"{'' if is_greedy else ', NOT the largest logits'}. The logits are within {error:.1e} of transformers' in f32"
        f" (limit {LIMIT:.0e}; its own f16 {errors(halves, exact).max():.1e}; a reversed prompt {control:.1e})",
    )


def check_resnet50(settings: SimpleNamespace) -> None:
    from PIL import Image
    from safetensors.torch import load_file
    from torchvision import models, transforms

    folder = Path(settings.resnet50)
    model = models.resnet50().eval()
    model.load_state_dict(load_file(folder / "model.safetensors"))
    config = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    size = config["input_size"][-1]
    steps = [
        transforms.Resize(int(size / config["crop_pct"]), transforms.InterpolationMode(config["interpolation"])),
        transforms.CenterCrop(size),
        transforms.ToTensor(),
        transforms.Normalize(config["mean"], config["std"]),
    ]
    exact = model(transforms.Compose(steps)(Image.open(settings.image).convert("RGB"))[None])[0]
    lines, found = run_weft(settings, "resnet50", [folder, settings.image])
    error = errors(found, exact)
    conclude(
        int(lines[1].split()[1]) == int(exact.argmax()) and bool(error <= LIMIT),
        f"Weft says {' '.join(lines[1].split())}, and PyTorch in f32 {int(exact.argmax())}."
        f" The logits are within {error:.1e} (limit {LIMIT:.0e})",
    )


def captured(step: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Callable[[], None] = graph.replay
    return replay


def decode(settings: SimpleNamespace) -> None:
    """Answers prompts as `generate --ids` does. A token is one replay of a CUDA graph, with no synchronisation."""
    from transformers import StaticCache

    model = seeded_model(settings)
    ids = vocabulary(settings, model)
    cache = StaticCache(config=model.config, max_cache_len=settings.capacity)
    token = torch.zeros(1, 1, dtype=torch.long, device=settings.device)
    count = torch.zeros(1, dtype=torch.long, device=settings.device)
    made = torch.zeros(settings.capacity, dtype=torch.long, device=settings.device)

    def advance(tokens: Tensor) -> None:
        logits = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
        following = logits[0].argmax(-1)
        made.index_copy_(0, count, following)
        count.add_(1)
        token.copy_(following[None])

    def prefill(text: str) -> None:
        cache.reset()
        count.zero_()
        advance(torch.tensor([[ids[letter] for letter in text]], device=settings.device))

    options = {"coordinate_descent_tuning": settings.coordinate_descent}
    compiled = torch.compile(lambda: advance(token), fullgraph=True, dynamic=False, options=options)
    prefill(settings.prompt)
    for _ in range(3):
        compiled()
    step = captured(compiled) if settings.device == "cuda" else compiled
    step()
    count.item()
    counters = torch._dynamo.utils.counters["inductor"]
    print(f"Running on PyTorch {torch.__version__}, {'cached' if counters['fxgraph_cache_hit'] else 'compiled'}.")

    for line in sys.stdin:
        prefill(line.rstrip("\n"))
        count.item()  # waits for the device
        started = time.perf_counter()
        for _ in range(settings.tokens - 1):
            step()
        total = int(count.item())
        seconds = time.perf_counter() - started
        print(*made[:total].tolist())
        print(f"{total} made at {(total - 1) / seconds} tokens/s")


def main() -> None:
    settings = SimpleNamespace(**json.loads(sys.argv[1]))
    torch.set_grad_enabled(False)
    torch.set_num_threads(min(4, torch.get_num_threads()))
    if settings.device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # what runs before a capture must stay off the default stream
    {job.__name__: job for job in (check_decoder, check_resnet50, decode)}[settings.job](settings)


if __name__ == "__main__":
    main()
