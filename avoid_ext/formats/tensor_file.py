"""Tensors and their JSON settings in one safetensors file: no pickle, checked, atomic."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..runtime.files import StrPath, write_atomically

FORMAT_VERSION = 2


def flatten(parts: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Names each tensor "part.name"."""
    return {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}


def under(tensors: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    """The inverse of `flatten`, for one part."""
    names = [name for name in tensors if name.startswith(f"{part}.")]
    return {name.removeprefix(f"{part}."): tensors[name] for name in names}


def write_tensors(
    path: StrPath, kind: str, tensors: Mapping[str, Tensor], settings: Mapping[str, Any]
) -> None:
    # Copies, because safetensors refuses channels-last and tied weights.
    plain = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    # One entry, because safetensors writes several in no fixed order.
    header = {**settings, "kind": kind, "format_version": FORMAT_VERSION}
    header["checksum"] = _checksum(plain, header)
    write_atomically(path, save(plain, {"avoid_ext": json.dumps(header)}))


def read_tensors(path: StrPath, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        # By its descriptor, since safetensors takes only names that are UTF-8.
        with open(path, "rb") as opened, safe_open(f"/dev/fd/{opened.fileno()}", "pt") as file:
            settings = json.loads((file.metadata() or {}).get("avoid_ext", "{}"))
            if not isinstance(settings, dict) or settings.get("kind") != kind:
                raise ValueError(f"{path} is a safetensors file, but not an avoid_ext {kind}")
            if (version := settings.get("format_version")) not in range(1, FORMAT_VERSION + 1):
                raise ValueError(
                    f"{path} has format {version}, and this avoid_ext reads "
                    f"up to {FORMAT_VERSION}; upgrade avoid_ext"
                )
            # Copies, or the tensors would change if the mapped file were overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in sorted(file.keys())}
    except (SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated or is not an avoid_ext {kind}: {error}") from error
    if version != 1 and settings.get("checksum") != _checksum(tensors, settings):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum")
    return tensors, settings


def _checksum(tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> str:
    """The CRC-32 of the other settings and each tensor's type and shape, and then of the values."""
    names = sorted(tensors)
    layout = [[name, str(tensors[name].dtype), *tensors[name].shape] for name in names]
    total = zlib.crc32(json.dumps([{**settings, "checksum": ""}, layout], sort_keys=True).encode())
    for name in names:
        total = zlib.crc32(tensors[name].view(-1).view(torch.uint8).numpy().data, total)
    return f"crc32:{total:08x}"
