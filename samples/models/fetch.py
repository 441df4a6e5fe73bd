#!/usr/bin/env python3
"""Downloads what the samples need of a model from the Hugging Face hub, and prints the folder."""

import argparse
import json
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer*.json",
    "model*.safetensors",
    "model.safetensors.index.json",
]

# timm's ImageNet models do not name their classes. This model's config does, in the same order.
IMAGENET_MODEL = "microsoft/resnet-50"
IMAGENET_CLASSES = 1000


def class_names(folder: Path) -> list[str]:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if "label_names" in config:
        return [str(name) for name in config["label_names"]]
    if config.get("num_classes") != IMAGENET_CLASSES:
        return []
    names = json.loads(Path(hf_hub_download(IMAGENET_MODEL, "config.json")).read_text(encoding="utf-8"))["id2label"]
    return [names[str(index)] for index in range(IMAGENET_CLASSES)]


def fetch(name: str, folder: Path) -> None:
    snapshot_download(name, local_dir=folder, allow_patterns=FILES)
    if not any(folder.glob("model*.safetensors")):
        raise FileNotFoundError("it has no weights in the safetensors format")
    if names := class_names(folder):
        (folder / "labels.txt").write_text("".join(f"{name}\n" for name in names), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="such as openai-community/gpt2 or timm/resnet50.a1_in1k")
    parser.add_argument("folder", nargs="?", type=Path, help="build/models/NAME, without the owner, unless given")
    arguments = parser.parse_args()
    folder = arguments.folder or Path("build/models") / Path(arguments.name).name
    try:
        fetch(arguments.name, folder)
    except Exception as error:  # the client's errors have no base class of their own
        sys.exit(f"Error: cannot fetch {arguments.name}: {error}")
    print(folder)


if __name__ == "__main__":
    main()
