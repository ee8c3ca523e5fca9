"""Random numbers that depend on a seed alone, and leave the global generators as they are."""

import numpy as np
import torch


def seeded(*keys: int) -> torch.Generator:
    """A generator for each purpose and step, so that a resumed run draws the same numbers."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))
