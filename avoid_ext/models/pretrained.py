"""Finds, loads and identifies a pretrained image network."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..runtime.files import StrPath

FILES = ["config.json", "*processor_config.json", "*.safetensors", "*.safetensors.index.json"]
RESPONSE_VALUES, RESPONSE_TOLERANCE = 16, 0.005


@dataclass(frozen=True)
class Origin:
    """What a model file records of its backbone.

    Attributes:
        source: a Hugging Face name, or the absolute path of a folder.
        revision: the name's commit, so that a later upload does not change the network.
        fingerprint: of the weights.
        response: some outputs for a fixed image, which also show its settings and preprocessing.
    """

    source: str
    revision: str | None
    fingerprint: str
    response: Sequence[float]

    def matches(self, other: "Origin") -> bool:
        gap = np.linalg.norm(np.subtract(self.response, other.response))
        close = gap <= RESPONSE_TOLERANCE * np.linalg.norm(self.response)
        return self.fingerprint == other.fingerprint and bool(close)


@dataclass(frozen=True)
class Pretrained:
    """The network takes images of `side` pixels, with these [3, 1, 1] for black and for white."""

    network: nn.Module
    side: int
    black: Tensor
    white: Tensor
    origin: Origin
    takes_bgr: bool
    files: Path | Mapping[str, bytes]  # its folder, or the contents of one that is not kept


def load_pretrained(source: StrPath, revision: str | None = None) -> Pretrained:
    """Reads safetensors and JSON alone, and runs no code that comes with them.

    A name may end in @ and a branch, a tag or a commit.
    """
    import transformers

    if os.path.isdir(source):
        folder = Path(source).resolve()
        name, revision = str(folder), None
    else:
        name, _, chosen = os.fspath(source).partition("@")
        folder = _download(name, chosen or revision)
        revision = folder.name
    if not any(folder.glob("*.safetensors")):
        raise ValueError(
            f"the backbone {name} has no .safetensors file; other weights are not read"
        )
    try:
        with _quiet(transformers.logging), torch.random.fork_rng([]), torch.no_grad():
            processor, network = _read(transformers, folder)
            black, white = (
                processor(np.full((64, 64, 3), level, np.uint8), return_tensors="pt").pixel_values
                for level in (0, 255)
            )
            side = min(black.shape[2:])
            black, white = (
                plain[0, :, side // 2, side // 2, None, None] for plain in (black, white)
            )
            response = _response(network, side, black, white)
    except Exception as error:  # a foreign folder makes the loaders raise almost anything
        cause = " ".join(str(error).strip().partition("\n\n")[0].split())[:400]
        raise ValueError(f"cannot use {name} as a backbone: {cause}") from error
    weights = [weight for key, weight in network.state_dict().items() if "pooler" not in key]
    origin = Origin(name, revision, _fingerprint(weights), response)
    return Pretrained(
        network,
        side,
        black,
        white,
        origin,
        getattr(processor, "do_flip_channel_order", False),
        folder,
    )


def read_files(files: Path | Mapping[str, bytes]) -> Mapping[str, bytes]:
    """All that `load_from_files` needs, by name."""
    if isinstance(files, Path):
        return {file.name: file.read_bytes() for file in files_in(files)}
    return files


def load_from_files(files: Mapping[str, bytes]) -> Pretrained:
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, Path(name).name).write_bytes(content)
        return replace(load_pretrained(folder), files=files)


def files_in(folder: Path) -> list[Path]:
    return sorted({file for pattern in FILES for file in folder.glob(pattern)})


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.errors import GatedRepoError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    fetch = partial(snapshot_download, name, revision=revision, allow_patterns=FILES)
    with suppress(OSError, ValueError):  # a whole copy in the cache needs no request
        folder = Path(fetch(local_files_only=True))
        if all(any(folder.glob(pattern)) for pattern in FILES[:3]):
            return folder
    try:
        validate_repo_id(name)
        if not constants.HF_HUB_OFFLINE:
            print(f"Downloading the backbone {name} from Hugging Face, once.", file=sys.stderr)
        return Path(fetch())
    except Exception as error:  # the HTTP client's own errors among them
        cause = f"({type(error).__name__}); check the name and the connection"
        if isinstance(error, GatedRepoError):
            cause = "until you accept its terms there; do that and run `hf auth login`"
        elif constants.HF_HUB_OFFLINE:
            cause = "while HF_HUB_OFFLINE is set, and is not in the cache; unset that"
        raise ValueError(
            f"the backbone {name} is not a folder, and cannot be fetched from Hugging Face "
            f"{cause}, give a folder that holds its files as backbone= (--backbone), or fit "
            "without one, with backbone=None (--backbone none)"
        ) from error


def _read(transformers: Any, folder: Path) -> tuple[Any, nn.Module]:
    """A config can name pickled weights beside it, or attention code to download. So the loaders
    see a folder of links to FILES alone, and are told the attention."""
    safe = {"local_files_only": True, "trust_remote_code": False}
    with TemporaryDirectory() as links:
        for file in files_in(folder):
            Path(links, file.name).symlink_to(file)
        processor = transformers.AutoImageProcessor.from_pretrained(links, **safe)
        network, loading = transformers.AutoModel.from_pretrained(
            links,
            use_safetensors=True,
            attn_implementation="eager",
            dtype=torch.float32,
            output_loading_info=True,
            **safe,
        )
    # A classifier's checkpoint lacks the pooler, which is not used.
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise ValueError(f"it lacks weights, such as {missing[0]}")
    return processor, getattr(network, "vision_model", network)


def _response(network: nn.Module, side: int, black: Tensor, white: Tensor) -> list[float]:
    stripes = (torch.arange(3 * side**2) % 251 / 250).view(1, 3, side, side)
    first, again = (
        network(pixel_values=black + stripes * (white - black)).last_hidden_state for _ in range(2)
    )
    if (first - again).norm() > RESPONSE_TOLERANCE * first.norm():
        raise ValueError("its output is random, as a masked autoencoder's is")
    largest = first.flatten().topk(RESPONSE_VALUES).values.tolist()
    return [round(value, 4) for value in (*largest, *first.flatten()[:RESPONSE_VALUES].tolist())]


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


def _fingerprint(tensors: list[Tensor]) -> str:
    """A sum of hashed values, which holds when a library renames, splits or joins the tensors."""
    total = 0
    for tensor in filter(Tensor.is_floating_point, tensors):
        mixed = tensor.flatten().numpy().view(np.uint32) * np.uint64(0x9E3779B97F4A7C15)
        total += int(((mixed ^ mixed >> np.uint64(32)) * mixed).sum())
    return f"{total % 2**64:016x}"
