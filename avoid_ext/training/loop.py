"""The optimisation loop that trains both the VAE and the prior."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..formats.tensor_file import flatten
from ..runtime.cuda_graphs import replayed
from ..runtime.devices import is_out_of_memory, to_device
from ..runtime.process_group import SINGLE_PROCESS, ProcessGroup
from ..runtime.progress import progress_bar
from ..runtime.seeds import seeded
from ..runtime.threads import own_threads, torch_threads
from .checkpoint import Checkpoint

BATCH_SIZE = 64  # for each process
WARM_UP_STEPS = 20
FEWEST_STEPS_BETWEEN_CHECKS = 40  # an epoch of a small set is too short to judge progress by
PATIENCE = 4  # checks in a row without improvement; each halves the learning rate
IMPROVEMENT = 1e-3  # the relative fall in held-out loss that counts as one
GRADIENT_NORM = 1.0  # Adam ignores the gradient's scale, so this only stops one batch dominating

REPLAY_TOLERANCE = 1e-2  # cuDNN sums gradients in any order, and perhaps in bfloat16

BatchLoss = Callable[..., Tensor]
BatchInputs = Callable[[Tensor, torch.Generator], Sequence[Tensor]]


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever limit comes first, or when the held-out loss stalls."""

    steps: float = math.inf
    seconds: float = math.inf

    def __post_init__(self) -> None:
        if min(self.steps, self.seconds) == math.inf:
            raise ValueError("a budget needs a number of steps or of seconds")


@dataclass
class Outcome:
    """How far training has come. `loss` is the lowest on held-out images, in nats an image."""

    steps: int = 0
    seconds: float = 0.0
    loss: float = math.inf
    stalls: int = 0


def steps_per_epoch(count: int, processes: ProcessGroup) -> int:
    return math.ceil(count / (BATCH_SIZE * processes.size))


def draw_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """Standard normal noise from a CPU generator, so that it is the same on every device."""
    noise = torch.randn(like.shape, generator=generator, dtype=like.dtype, device="cpu")
    return to_device(noise, like.device)


class _Objective(nn.Module):
    """DistributedDataParallel averages the gradients of whatever passes through a `forward`."""

    def __init__(self, module: nn.Module, batch_loss: BatchLoss) -> None:
        super().__init__()
        self.module, self.forward = module, batch_loss


class _Gradients:
    """The forward and backward passes as a function of tensors alone, which a graph can hold."""

    def __init__(self, batch_loss: BatchLoss, weights: list[nn.Parameter]) -> None:
        self.batch_loss, self.weights = batch_loss, weights

    def __call__(self, *inputs: Tensor) -> Tensor:
        """All the gradients, end to end."""
        flat = self.weights[0].new_empty(sum(weight.numel() for weight in self.weights))
        gradients = torch.autograd.grad(self.batch_loss(*inputs), self.weights)
        torch._foreach_copy_(self._views(flat), gradients)
        return flat

    def replay(self, inputs: Sequence[Tensor]) -> None:
        flat = replayed(self, *inputs, tolerance=REPLAY_TOLERANCE)
        for weight, gradient in zip(self.weights, self._views(flat), strict=True):
            weight.grad = gradient

    def _views(self, flat: Tensor) -> list[Tensor]:
        parts = zip(flat.split([x.numel() for x in self.weights]), self.weights, strict=True)
        return [part.as_strided(weight.shape, weight.stride()) for part, weight in parts]


class Loop:
    """Runs Adam on `batch_loss(positions, generator)`, and keeps the best weights on held-out data.

    The learning rate holds for half of the budget and then falls to zero, by steps or by the clock,
    whichever is further along. A step whose gradient is not finite is skipped. No step waits
    for a GPU. Among several processes, rank 0's clock and held-out loss decide for all, and it
    alone saves; a `foreign` module, one that we did not write, may leave weights unused, and
    trains on torch's threads.

    With `inputs`, the loss is `batch_loss(*inputs(positions, generator))`: a mean over the rows of
    those tensors. A batch that runs out of memory is then taken in pieces, and with `cuda_graphs`
    a lone process replays the passes of our own modules on a GPU from a graph.
    """

    def __init__(
        self,
        module: nn.Module,
        batch_loss: BatchLoss,
        held_out_loss: Callable[[], float],
        *,
        count: int,
        learning_rate: float,
        seed: int,
        processes: ProcessGroup = SINGLE_PROCESS,
        foreign: bool = False,
        inputs: BatchInputs | None = None,
        cuda_graphs: bool = False,
    ) -> None:
        self.module, self.foreign = module, foreign
        self.inputs, self.pieces = inputs, 1
        self.processes = processes
        self.batch_loss = batch_loss
        if processes.size > 1:
            self.batch_loss = nn.parallel.DistributedDataParallel(
                _Objective(module, batch_loss), find_unused_parameters=foreign
            )
        self.held_out_loss: Callable[[], float] = lambda: processes.broadcast(held_out_loss())
        self.epoch_steps = steps_per_epoch(count, processes)
        self.count = count
        self.learning_rate = learning_rate
        self.seed = seed
        self.parameters = [weight for weight in module.parameters() if weight.requires_grad]
        # Elsewhere fused Adam may be missing, or unable to skip a step.
        self.fused = self.parameters[0].device.type in ("cpu", "cuda")
        self.optimiser = torch.optim.Adam(self.parameters, betas=(0.9, 0.99), fused=self.fused)
        replays = cuda_graphs and inputs and not foreign and processes.size == 1
        self.graphed = _Gradients(batch_loss, self.parameters) if replays else None
        self.outcome = Outcome()
        self.best = self._copy_weights()
        self.batches: tuple[Tensor, ...] = ()
        self.settled = True  # False from a change of weights until the counters have caught up

    def run(self, budget: Budget, label: str, checkpoint: Checkpoint | None = None) -> Outcome:
        if checkpoint and (found := self.processes.broadcast(checkpoint.found)):
            self._restore(*found)
        try:
            with own_threads():
                self._train(budget, label, checkpoint)
        except KeyboardInterrupt:
            if self.settled:  # otherwise the last save is the latest state that holds together
                self._save(checkpoint)
            raise
        self._save(checkpoint)
        self._check()
        if self.foreign and self.processes.size > 1:  # each has its own running statistics
            self.best = self.processes.broadcast({name: x.cpu() for name, x in self.best.items()})
        self.module.load_state_dict(self.best)
        self.module.eval()
        return self.outcome

    def _train(self, budget: Budget, label: str, checkpoint: Checkpoint | None) -> None:
        outcome = self.outcome
        interval = max(self.epoch_steps, FEWEST_STEPS_BETWEEN_CHECKS)
        started = time.monotonic() - outcome.seconds
        if outcome.loss == math.inf:
            self._check()
        self.module.train()
        with progress_bar(hide=not self.processes.is_rank_zero) as bar:
            task = bar.add_task(label, total=1.0)
            while outcome.stalls < PATIENCE and outcome.steps < budget.steps:
                if checkpoint and checkpoint.due():
                    self._save(checkpoint)
                outcome.seconds = time.monotonic() - started
                spent = self.processes.broadcast(outcome.seconds / budget.seconds)
                if spent >= 1:
                    break
                done = max(outcome.steps / budget.steps, spent)
                self._step(min((outcome.steps + 1) / WARM_UP_STEPS, 2 * (1 - done)))
                if outcome.steps % interval == 0 and outcome.steps < budget.steps:
                    self._check()
                self.settled = True
                bar.update(task, completed=done, description=f"{label}, loss {outcome.loss:.1f}")

    def _step(self, schedule: float) -> None:
        epoch, position = divmod(self.outcome.steps, self.epoch_steps)
        if position == 0 or not self.batches:
            order = torch.randperm(self.count, generator=seeded(self.seed, 1, epoch))
            self.batches = order.tensor_split(self.epoch_steps)
        rate = self.learning_rate * min(schedule, 0.5**self.outcome.stalls)
        self.optimiser.param_groups[0]["lr"] = rate
        batch, rank = self.batches[position], self.processes.rank
        threads = torch_threads(self.parameters[0].device) if self.foreign else nullcontext()
        with torch.enable_grad(), threads:
            generator = seeded(self.seed, 2, self.outcome.steps, rank)
            self._backward(batch[rank % len(batch) :: self.processes.size], generator)
        gradients = [weight.grad for weight in self.parameters if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        scale, overflows = (norm / GRADIENT_NORM).clamp(min=1), ~norm.isfinite()
        self.settled = False
        if self.fused:  # as for GradScaler, it divides by the first and skips a step on the second
            vars(self.optimiser).update(grad_scale=scale, found_inf=overflows.float())
            self.optimiser.step()
        elif not overflows:
            torch._foreach_div_(gradients, scale)
            self.optimiser.step()
        self.outcome.steps += 1
        self.optimiser.zero_grad()

    def _backward(self, positions: Tensor, generator: torch.Generator) -> None:
        inputs = self.inputs(positions, generator) if self.inputs else (positions, generator)
        while True:
            try:
                return self._accumulate(inputs)
            except RuntimeError as error:
                alone = self.processes.size == 1  # others would be waiting for these gradients
                divisible = self.inputs and self.pieces < len(positions)
                if not (alone and divisible and is_out_of_memory(error)):
                    raise
            self.pieces *= 2
            self.optimiser.zero_grad()

    def _accumulate(self, inputs: Sequence[Any]) -> None:
        if self.pieces > 1:
            count = len(inputs[0])
            for piece in zip(*(x.split(-(-count // self.pieces)) for x in inputs), strict=True):
                (self.batch_loss(*piece) * (len(piece[0]) / count)).backward()
        elif self.graphed:
            self.graphed.replay(inputs)
        else:
            self.batch_loss(*inputs).backward()

    @torch.no_grad()
    def _check(self) -> None:
        self.module.eval()
        loss = self.held_out_loss()
        self.module.train()
        improved = loss + IMPROVEMENT * abs(loss) < self.outcome.loss
        self.outcome.stalls = 0 if improved else self.outcome.stalls + 1
        if loss < self.outcome.loss:
            self.best, self.outcome.loss = self._copy_weights(), loss

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.module.state_dict().items()}

    def _save(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint is None or not self.processes.is_rank_zero:
            return
        parts = {"now": self.module.state_dict(), "best": self.best}
        for index, state in self.optimiser.state_dict()["state"].items():
            parts[str(index)] = state
        checkpoint.save(flatten(parts), asdict(self.outcome))

    def _restore(self, tensors: dict[str, Tensor], counters: dict[str, Any]) -> None:
        self.outcome = Outcome(**counters)
        self.best = {name: tensors[f"best.{name}"] for name in self.best}
        self.module.load_state_dict(self.best)
        self.module.eval()
        self.outcome.loss = self.held_out_loss()  # a time budget may now hold out fewer images
        self.module.load_state_dict({name: tensors[f"now.{name}"] for name in self.best})
        for index, weight in enumerate(self.parameters):
            if f"{index}.exp_avg_sq" not in tensors:
                continue
            # Fused Adam walks a weight and its moments in memory order: the strides must agree.
            self.optimiser.state[weight] = {
                "step": tensors[f"{index}.step"].to(weight.device if self.fused else "cpu"),
                "exp_avg": torch.empty_like(weight).copy_(tensors[f"{index}.exp_avg"]),
                "exp_avg_sq": torch.empty_like(weight).copy_(tensors[f"{index}.exp_avg_sq"]),
            }
