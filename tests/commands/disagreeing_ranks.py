"""For torchrun: trains one weight on ranks whose clocks, losses and gradients all differ."""

import sys
from pathlib import Path
from types import SimpleNamespace

import torch

from avoid_ext.runtime.process_group import launched
from avoid_ext.training import Budget, loop


def train(processes, budget, held_out):
    module, seen = torch.nn.Linear(1, 1, bias=False), []
    torch.nn.init.zeros_(module.weight)
    loop.time = SimpleNamespace(monotonic=lambda: len(seen) * (1 + 4 * processes.rank))

    def loss(positions, generator):
        seen.append(positions.tolist())
        return module.weight.sum() * (3 if processes.rank else -1)

    options = {"count": 301, "learning_rate": 1.0, "seed": 0, "processes": processes}
    outcome = loop.Loop(module, loss, lambda: held_out(seen), **options).run(budget, "")
    return outcome.steps, [position for step in seen[:3] for position in step], module.weight.item()


with launched("cpu") as (processes, _):
    clock, seen, weight = train(processes, Budget(seconds=10), lambda seen: -len(seen))
    stall, _, _ = train(processes, Budget(steps=1000), lambda seen: -len(seen) * processes.rank)
    results = {"steps": {"clock": clock, "stall": stall}, "seen": seen, "weight": weight}
    torch.save(results, Path(sys.argv[1]) / str(processes.rank))

threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
assert not [name for name in threads if "gloo" in name], "one of these can abort the exit"
