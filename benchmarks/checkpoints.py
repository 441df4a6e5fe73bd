#!/usr/bin/env python3
"""Checks quantized checkpoints against transformers. It needs no network and no quantizer.

For each layout it writes two seeded layers of Llama 3.2 1B, or for MXFP4 of gpt-oss, and runs them through
`weft.Checkpoint`. The truth is transformers in f32 on the dequantized weights. Weft passes if its logits are at most
twice as far from that as transformers' own, with the same type and rounding of activations, and if it holds at most
1.1 times the file. Each layout is a process of its own. Exits with 1 if any fails.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from checkpoint_layouts import LAYOUTS, Layout

import weft

MOST_MEMORY = 1.1


def seeded_model(has_experts: bool, device: str) -> Any:
    """On the CPU it is tiny."""
    import transformers

    width, hidden, heads = (256, 384, 8) if device == "cpu" else (2880, 2880, 64) if has_experts else (2048, 8192, 32)
    sizes = {"hidden_size": width, "intermediate_size": hidden, "num_attention_heads": heads, "num_key_value_heads": 8}
    sizes |= {"head_dim": 64, "num_hidden_layers": 2, "vocab_size": 4096}
    if has_experts:
        config = transformers.GptOssConfig(**sizes, num_local_experts=8, layer_types=["full_attention"] * 2)
    else:
        config = transformers.LlamaConfig(**sizes)
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation="eager", experts_implementation="eager"
        )
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1 or name.endswith("bias"):
            parameter.add_(0.05 * torch.randn_like(parameter))
    return model.eval()


def write_checkpoint(model: Any, layout: Layout, folder: Path) -> None:
    """It leaves `model` with the dequantized weights."""
    from safetensors.torch import save_file

    stored: dict[str, torch.Tensor] = {}
    for name, parameter in model.named_parameters():
        if name.endswith("_proj"):  # gpt-oss's experts are [experts, in, out]
            tensors, rounded = layout.store(parameter.mT.contiguous())
            rounded = rounded.mT
        elif name.endswith("_proj.weight") and model.config.model_type != "gpt_oss":
            tensors, rounded = layout.store(parameter.data)
            name = name.removesuffix(".weight")
        else:
            rounded = parameter.to(layout.data_type)
            tensors = {"": rounded}
        stored |= {name + suffix: tensor.cpu().contiguous() for suffix, tensor in tensors.items()}
        parameter.copy_(rounded)
    save_file(stored, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({**model.config.to_dict(), "quantization_config": layout.config}))


class Decoder:
    """A graph from tokens, and the rotary embedding's cosines and sines, to each token's logits."""

    def __init__(self, checkpoint: weft.Checkpoint, config: Any, dtype: torch.dtype, rows: int | range) -> None:
        self.checkpoint, self.config, self.dtype = checkpoint, config, dtype
        self.graph = g = weft.Graph(io_data_type=dtype)
        self.rows = rows if isinstance(rows, int) else g.range("rows", rows[0], rows[-1])
        tokens = g.tensor("tokens", [self.rows], data_type="i64")
        self.rotation = [g.tensor(name, [self.rows, config.head_dim // 2], data_type="f32") for name in ("cos", "sin")]
        x = g.gather(checkpoint.tensor(g, "model.embed_tokens.weight", dtype), tokens)
        mlp = self.experts if config.model_type == "gpt_oss" else self.mlp
        for layer in (f"model.layers.{index}." for index in range(config.num_hidden_layers)):
            x = g.add(x, self.attention(self.norm(x, layer + "input_layernorm"), layer + "self_attn."))
            x = g.add(x, mlp(self.norm(x, layer + "post_attention_layernorm"), layer + "mlp."))
        head = "model.embed_tokens" if config.tie_word_embeddings else "lm_head"
        checkpoint.linear(g, self.norm(x, "model.norm"), head).set_output()

    def norm(self, x: weft.Tensor, name: str) -> weft.Tensor:
        gain = self.checkpoint.tensor(self.graph, name + ".weight", self.dtype)
        return self.graph.rmsnorm(x, gain, self.config.rms_norm_eps)[0]

    def attention(self, x: weft.Tensor, name: str) -> weft.Tensor:
        g, head = self.graph, self.config.head_dim
        parts = self.checkpoint.linears(g, x, [f"{name}{it}_proj" for it in "qkv"])
        q, k, v = (g.transpose(g.reshape(it, [1, self.rows, it.dims[1] // head, head]), [0, 2, 1, 3]) for it in parts)
        q, k = (g.rotary_embedding(it, *self.rotation) for it in (q, k))
        sinks = self.checkpoint.tensor(g, name + "sinks", "f32") if name + "sinks" in self.checkpoint else None
        o = g.sdpa(q, k, v, use_causal_mask=True, sinks=sinks)[0]
        o = g.reshape(g.transpose(o, [0, 2, 1, 3]), [self.rows, parts[0].dims[1]])
        return self.checkpoint.linear(g, o, name + "o_proj")

    def mlp(self, x: weft.Tensor, name: str) -> weft.Tensor:
        g = self.graph
        gate, up = self.checkpoint.linears(g, x, [name + "gate_proj", name + "up_proj"])
        return self.checkpoint.linear(g, g.mul(g.silu(gate), up), name + "down_proj")

    def experts(self, x: weft.Tensor, name: str) -> weft.Tensor:
        g, checkpoint = self.graph, self.checkpoint
        best, choices = g.top_k(checkpoint.linear(g, x, name + "router"), self.config.num_experts_per_tok)
        counts, tokens, permutation, inverse = g.sort_by_expert(choices, self.config.num_local_experts)
        experts = g.gather(g.reshape(choices, [-1]), permutation)
        gate, up = checkpoint.experts(g, x, [name + "experts.gate_up_proj"], counts, tokens=tokens, experts=experts)
        gate, up = g.min(gate, 7.0), g.max(g.min(up, 7.0), -7.0)
        hidden = g.mul(g.mul(gate, g.sigmoid(g.mul(gate, 1.702))), g.add(up, 1.0))
        (rows,) = checkpoint.experts(g, hidden, [name + "experts.down_proj"], counts, experts=experts)
        return g.combine_experts(rows, inverse, g.softmax(best))


def distances(logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """For each token, relative to its logits' norm."""
    return (logits.float() - truth).norm(dim=-1) / truth.norm(dim=-1)


def check(name: str, layout: Layout, model: Any, tokens: torch.Tensor, counts: list[int], is_fixed: bool) -> bool:
    """Runs the first `count` tokens for each count. On the CPU it runs the reference in f32."""
    dtype = layout.data_type if tokens.is_cuda else torch.float32
    weights = weft.Weights() if tokens.is_cuda else None
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(model, layout, Path(folder))
        file_bytes = (Path(folder) / "model.safetensors").stat().st_size
        start = time.perf_counter()
        checkpoint = weft.Checkpoint(folder, weights)
        sizes: list[int | range] = [*counts] if is_fixed else [range(1, len(tokens) + 1)]
        graphs = [Decoder(checkpoint, model.config, dtype, rows).graph for rows in sizes]
        print(f"{name}: {file_bytes / 1e6:.0f} MB read in {time.perf_counter() - start:.2f} s", flush=True)

    positions = torch.arange(len(tokens), device=tokens.device)[None]
    cos, sin = (it[0, :, : model.config.head_dim // 2] for it in model.model.rotary_emb(positions.float(), positions))
    truth = model(tokens[None]).logits[0]
    for layer_name, layer in model.named_modules():
        if layer_name.endswith("_proj") and (rounded := layout.round_inputs):
            layer.register_forward_pre_hook(lambda _, given, rounded=rounded: rounded(given[0].float()).to(dtype))
    for parameter in model.parameters():  # the rotary frequencies stay in f32
        parameter.data = parameter.to(dtype)
    theirs = distances(model(tokens[None]).logits[0], truth)

    runs = [graph.compile(constants=weights) if weights is not None else graph for graph in graphs]
    passes = not checkpoint.unused
    for index, count in enumerate(counts):
        inputs = {"tokens": tokens[:count], "cos": cos[:count].contiguous(), "sin": sin[:count].contiguous()}
        ours = distances(runs[index if is_fixed else 0](inputs), truth[:count])
        # A near tie in a router sends a token to other experts, so for those the median counts.
        judged = torch.median if model.config.model_type == "gpt_oss" else torch.max
        is_near = bool(ours.isfinite().all() and judged(ours) <= 2 * judged(theirs) + 1e-4)
        passes &= is_near
        print(
            f"{name}: {count:4} tokens: median error {ours.median():.1e}, largest {ours.max():.1e}; "
            f"transformers {theirs.median():.1e}, {theirs.max():.1e}{'' if is_near else '  FAILED'}",
            flush=True,
        )
    if weights is not None:
        ratio = weights.size_in_bytes / file_bytes
        passes &= ratio <= MOST_MEMORY
        print(f"{name}: device bytes over file bytes {ratio:.3f}{'' if ratio <= MOST_MEMORY else '  FAILED'}")
    return passes


def in_process(name: str, seconds: float) -> bool:
    try:
        status = subprocess.run([sys.executable, *sys.argv, "--only", name], timeout=seconds, check=False).returncode
    except subprocess.TimeoutExpired:
        print(f"{name}: FAILED: it took over {seconds} s", flush=True)
        return False
    print(f"{name}: {'passed' if status == 0 else f'FAILED with status {status}'}", flush=True)
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=LAYOUTS, help="one layout, in this process")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu: tiny models on the reference")
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 13, 300], help="the counts to run")
    parser.add_argument("--fixed", action="store_true", help="a plan for each count, and not one with a range")
    parser.add_argument("--timeout", type=float, default=55, help="in seconds, for each layout")
    arguments = parser.parse_args()
    if arguments.only is None:
        with ThreadPoolExecutor(len(LAYOUTS) if arguments.device == "cuda" else 1) as pool:
            return int(not all(list(pool.map(lambda name: in_process(name, arguments.timeout), LAYOUTS))))
    torch.set_grad_enabled(False)
    model = seeded_model(arguments.only == "mxfp4", arguments.device)
    tokens = torch.randint(model.config.vocab_size, (max(arguments.tokens),), device=arguments.device)
    return int(not check(arguments.only, LAYOUTS[arguments.only], model, tokens, arguments.tokens, arguments.fixed))


if __name__ == "__main__":
    sys.exit(main())
