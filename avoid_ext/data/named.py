"""A command-line argument as images: a path, or a torchvision data set by name."""

import inspect
import os
import re
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

import torch

from .listing import is_pattern
from .records import Images

# Those that torchvision can download without further packages, and whose items are images.
DATASETS = (
    *("MNIST", "FashionMNIST", "KMNIST", "EMNIST", "QMNIST", "USPS", "Omniglot", "SEMEION"),
    *("CIFAR10", "CIFAR100", "SVHN", "STL10", "DTD", "GTSRB", "EuroSAT"),
    *("Flowers102", "Food101", "OxfordIIITPet", "FGVCAircraft", "Country211", "RenderedSST2"),
    *("Caltech101", "Caltech256", "Imagenette", "Places365", "SUN397", "INaturalist", "Kitti"),
    *("CLEVRClassification", "VOCDetection", "VOCSegmentation"),
)
_TEST_SPLITS = {"Imagenette": "val", "Places365": "val"}  # where there is no "test"


def named_or_path(text: str, *, train: bool) -> Images:
    """A path or a glob pattern as it is; else NAME or NAME:SPLIT, downloaded to torch's cache.

    Without a split, `train` chooses between the training and the test split.
    """
    if os.path.exists(text) or is_pattern(text):
        return text
    match = re.fullmatch(r"([A-Za-z][\w-]*)(?::([\w+-]+))?", text)
    if match is None:
        raise FileNotFoundError(f"no such file or folder: {text}")
    name, split = match.groups()
    dataset = _find_dataset(name)
    parameters = inspect.signature(dataset).parameters
    options = _split_options(dataset.__name__, parameters, split, train)
    root = os.path.join(torch.hub.get_dir(), "datasets")
    try:
        with redirect_stdout(sys.stderr):  # stdout is for results
            images: Images = dataset(root, download=True, **options)
    except Exception as error:  # each data set fails in its own way
        reason = " ".join(str(error).split())
        raise ValueError(f"cannot load the data set {text} into {root}: {reason}") from error
    return images


def _find_dataset(name: str) -> Any:
    from torchvision import datasets

    for candidate in datasets.__all__:
        if candidate.lower() == name.lower().replace("-", ""):
            if candidate in DATASETS:
                return getattr(datasets, candidate)
            raise ValueError(
                f"cannot download {candidate} by its name; pass its folder instead, or one of "
                + ", ".join(DATASETS)
            )
    raise FileNotFoundError(f"no such file, folder or torchvision data set: {name}")


def _split_options(
    name: str, parameters: Mapping[str, inspect.Parameter], split: str | None, train: bool
) -> dict[str, Any]:
    """torchvision has several ways to ask for a split."""
    if name == "EMNIST":  # its `split` is the choice of characters
        if split in (None, "train", "test"):
            return {"split": "balanced", "train": train if split is None else split == "train"}
        return {"split": split, "train": train}
    flag = next((flag for flag in ("train", "background") if flag in parameters), None)
    if flag:
        if split not in (None, "train", "test"):
            raise ValueError(f"{name} has the splits train and test, not {split}")
        return {flag: train if split is None else split == "train"}
    if "split" in parameters:
        default = parameters["split"].default if train else _TEST_SPLITS.get(name, "test")
        return {"split": split or default}
    if split:
        raise ValueError(f"cannot choose a split of {name}; leave out :{split}")
    return {}
