"""Tensors and their JSON settings in one safetensors file: no pickle, and written atomically."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from .files import StrPath, write_atomically

FORMAT_VERSION = 1


def flatten(parts: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Names each tensor "part.name"."""
    return {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}


def write_tensors(
    path: StrPath, kind: str, tensors: Mapping[str, Tensor], settings: Mapping[str, Any]
) -> None:
    # Copies, because safetensors refuses channels-last and tied weights.
    plain = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    # One entry, because safetensors writes several in no fixed order.
    header = {"kind": kind, "format_version": FORMAT_VERSION, **settings}
    write_atomically(path, save(plain, {"avoid_ext": json.dumps(header)}))


def read_tensors(path: StrPath, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    Path(path).open("rb").close()  # the usual errors for a missing file or a folder
    try:
        with safe_open(path, "pt") as file:
            settings = json.loads((file.metadata() or {}).get("avoid_ext", "{}"))
            if settings.get("kind") != kind:
                raise ValueError(f"{path} is a safetensors file, but not an avoid_ext {kind}")
            if settings["format_version"] > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format {settings['format_version']}, and this avoid_ext reads "
                    f"up to {FORMAT_VERSION}; upgrade avoid_ext"
                )
            # Copies, or the tensors would change if the mapped file were overwritten.
            return {name: file.get_tensor(name).clone() for name in file.offset_keys()}, settings
    except (SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated or is not an avoid_ext {kind}: {error}") from error
