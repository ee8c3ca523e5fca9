"""Finds, loads and identifies a pretrained image network. Only this imports the optional extra."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..files import StrPath


@dataclass(frozen=True)
class Origin:
    """What a model file records of its backbone.

    Attributes:
        source: a Hugging Face name, or the absolute path of a folder.
        revision: the name's commit, so that a later upload does not change the network.
        fingerprint: of the weights, and of how pixels are prepared for them.
    """

    source: str
    revision: str | None
    fingerprint: str


@dataclass(frozen=True)
class Pretrained:
    """The network takes images of `side` pixels, with these [3] for black and for white."""

    network: nn.Module
    side: int
    black: Tensor
    white: Tensor
    origin: Origin


def load_pretrained(source: StrPath, revision: str | None = None) -> Pretrained:
    """Reads safetensors and JSON alone, and runs no code that comes with them."""
    try:
        import transformers
    except ImportError as error:
        raise ImportError(
            'a backbone needs the optional extra: pip install ".[backbone]" in the source folder'
        ) from error

    if os.path.isdir(source):
        folder = Path(source).resolve()
        name, revision = str(folder), None
    else:
        folder = _download(name := os.fspath(source), revision)
        revision = folder.name
    if not any(folder.glob("*.safetensors")):
        raise ValueError(
            f"the backbone {name} has no .safetensors file; other weights are not read"
        )
    safe: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    try:
        with _quiet(transformers.logging):
            processor = transformers.AutoImageProcessor.from_pretrained(folder, **safe)
            network, loading = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **safe
            )
        black, white = (
            processor(np.full((64, 64, 3), level, np.uint8), return_tensors="pt").pixel_values
            for level in (0, 255)
        )
    except Exception as error:  # a foreign folder makes the loaders raise almost anything
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"cannot load {name} as an image model of transformers: {cause}"
        ) from error

    # A classifier's checkpoint lacks the pooler, which is not used. Whatever is missing is random.
    missing = set(loading["missing_keys"])
    if needed := sorted(key for key in missing if "pooler" not in key):
        raise ValueError(f"the backbone {name} lacks weights, such as {needed[0]}")
    weights = [weight for key, weight in network.state_dict().items() if key not in missing]
    side = min(black.shape[2:])
    black, white = black[0, :, side // 2, side // 2], white[0, :, side // 2, side // 2]
    preparation = torch.cat([black, white, black.new_full([1], side)]).round(decimals=3) + 0.0
    origin = Origin(name, revision, _fingerprint([*weights, preparation]))
    return Pretrained(getattr(network, "vision_model", network), side, black, white, origin)


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Or every load would draw a bar, and list the classifier's weights as unexpected."""
    with ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        patterns = ["*.json", "*.safetensors"]
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except Exception as error:  # the HTTP client's own errors among them
        raise ValueError(
            f"the backbone {name} is not a folder, and cannot be fetched from Hugging Face "
            f"({type(error).__name__}); check the name and the connection, or give a folder that "
            "holds its files as backbone= (--backbone)"
        ) from error


def _fingerprint(tensors: list[Tensor]) -> str:
    """A sum of hashed values, which holds when a library renames, splits or joins the tensors."""
    total = 0
    for tensor in filter(Tensor.is_floating_point, tensors):
        mixed = tensor.flatten().numpy().view(np.uint32) * np.uint64(0x9E3779B97F4A7C15)
        total += int(((mixed ^ mixed >> np.uint64(32)) * mixed).sum())
    return f"{total % 2**64:016x}"
