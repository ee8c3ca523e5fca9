"""Lets a network of `transformers` be pickled after it has run, and run in another process."""

from collections import OrderedDict
from copy import copy, deepcopy
from typing import Any

import torch
from torch import nn


def without_hooks(module: nn.Module) -> nn.Module:
    """A copy that shares the weights. The original may be scoring, and is left as it is.

    Hidden states are collected by hooks that are local functions. The copy installs its own at its
    first call.
    """
    bare = copy(module)
    vars(bare).pop("_output_capturing_hooks_installed", None)
    bare._forward_hooks = OrderedDict()
    bare._modules = {
        name: x if x is None else without_hooks(x) for name, x in bare._modules.items()
    }
    return bare


def register_class(network: Any) -> None:
    """A class gives no hidden states until its constructor, which pickle skips, has run once."""
    with torch.device("meta"), torch.random.fork_rng([]):
        type(network)(deepcopy(network.config))
