"""Trains one network: seeded and resumable, with progress and validation."""

import pickle
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from dffdm._engine.graph import Graph
from dffdm._utils.outputs import create_output
from dffdm._utils.parallel import map_ordered
from dffdm.errors import DffdmError
from dffdm.training.cache import Cache
from dffdm.training.networks.module import GraphModule
from dffdm.training.networks.optimizers import create_optimizers

type LossFunction = Callable[[GraphModule, Any], dict[str, Tensor]]  # named terms, to be summed
type History = list[dict[str, float]]  # each validation's losses, and the number of `samples` trained on before it
CHECKPOINT_SECONDS = 30
VALIDATION_BATCHES, MAX_VALIDATION_BATCH_SIZE = 16, 256
VALIDATION_COUNT, MAX_VALIDATION_PERIOD = 5, 2000
WARMUP_STEPS, DECAY_FRACTION = 200, 0.7
WEIGHT_DECAY = 0.03


class Sampler(Protocol):
    def sample_batch(self, count: int, seed: str) -> Any:
        """A named tuple of tensors, whose `inputs` are the network's."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float  # at its peak
    from_scratch: bool = False  # random weights need batch normalization and weight decay
    frozen_operations: int = 0  # the number of leading operations that are not trained
    initial_weight: float = 0  # of the initial parameters in the final weight average, which counters forgetting

    def get_learning_rate(self, step: int) -> float:
        warmup = (step + 1) / min(WARMUP_STEPS, self.steps / 10)
        return self.learning_rate * min(warmup, 1, (1 - step / self.steps) / DECAY_FRACTION)


@dataclass(frozen=True)
class Stage:
    name: str
    graph: Graph
    compute_losses: LossFunction
    schedule: Schedule
    sampler: Sampler
    validation_sampler: Sampler | None

    @property
    def has_stateful_sampler(self) -> bool:
        """Such a sampler changes on each step, so it is checkpointed, and its batches cannot be prefetched."""
        return isinstance(self.sampler, nn.Module)


@dataclass(frozen=True)
class Environment:
    cache: Cache
    seed: int
    device: torch.device
    worker_count: int = 0  # that prefetch batches

    def autocast(self) -> torch.autocast:
        """To bfloat16, where the hardware has it."""
        if self.device.type == "cuda":
            return torch.autocast("cuda", torch.bfloat16, torch.cuda.is_bf16_supported(including_emulation=False))
        return torch.autocast("cpu", torch.bfloat16, torch.cpu.get_capabilities().get("avx512_bf16", False))


def train_network(stage: Stage, environment: Environment) -> tuple[Graph, History]:
    """Stopping and calling again gives the same result as not stopping."""
    schedule, checkpoint = stage.schedule, environment.cache.get_path(stage.name)
    network = GraphModule(stage.graph, batch_norm=schedule.from_scratch).to(environment.device)
    for value, convolution in network.convolutions.items():
        convolution.requires_grad_(int(value) > schedule.frozen_operations)
    optimizers = create_optimizers(network, weight_decay=WEIGHT_DECAY if schedule.from_scratch else 0)
    initial_parameters = [parameter.detach().clone() for parameter in network.parameters()]
    stateful: list[Any] = [network, *optimizers]
    if stage.has_stateful_sampler:
        stateful.append(stage.sampler)
    if checkpoint.exists():
        first_step, history = _load_checkpoint(checkpoint, stateful)
    else:
        first_step, history = 0, [_validate(network, stage, environment, 0)]

    saved_at, period = time.monotonic(), min(max(schedule.steps // VALIDATION_COUNT, 1), MAX_VALIDATION_PERIOD)
    batches = _load_batches(stage, environment, range(first_step, schedule.steps))
    with tqdm(batches, stage.name, schedule.steps, initial=first_step, leave=False, disable=None) as progress:
        for step, batch in enumerate(progress, first_step + 1):
            with environment.autocast():
                loss = torch.stack(list(stage.compute_losses(network, batch).values())).sum()
            if not loss.isfinite():
                raise DffdmError(f"training of {stage.name} diverged at step {step}; try a lower --rate")
            network.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1, foreach=True)
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = schedule.get_learning_rate(step - 1)
                with environment.autocast():
                    optimizer.step()
            progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            if step % period == 0 and step < schedule.steps:
                history.append(_validate(network, stage, environment, step))
            if step == schedule.steps or time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                with create_output(checkpoint, overwrite=True) as temporary:
                    torch.save([step, history, *(part.state_dict() for part in stateful)], temporary)
                saved_at = time.monotonic()
    for parameter, initial in zip(network.parameters(), initial_parameters, strict=True):
        parameter.detach().lerp_(initial, schedule.initial_weight)
    return network.export(), [*history, _validate(network, stage, environment, schedule.steps)]


def _load_checkpoint(checkpoint: Path, stateful: list[Any]) -> tuple[int, History]:
    try:
        step, history, *states = torch.load(checkpoint, "cpu", weights_only=True)
        for part, state in zip(stateful, states, strict=True):
            part.load_state_dict(state)
    except (RuntimeError, OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
        raise DffdmError(f"{checkpoint} is damaged; delete it to start that stage again") from error
    return step, history


@torch.no_grad()
def _validate(network: GraphModule, stage: Stage, environment: Environment, step: int) -> dict[str, float]:
    line, means = f"{stage.name}: step {step} of {stage.schedule.steps}", {}
    if sampler := stage.validation_sampler:
        network.eval()
        batch_size = min(stage.schedule.batch_size, MAX_VALIDATION_BATCH_SIZE)
        batches = (sampler.sample_batch(batch_size, f"validation {index}") for index in range(VALIDATION_BATCHES))
        losses = [stage.compute_losses(network, _move_batch(batch, environment.device)) for batch in batches]
        means = {name: round(sum(terms[name].item() for terms in losses) / len(losses), 4) for name in losses[0]}
        line += "; validation loss: " + ", ".join(f"{name} {mean:.4f}" for name, mean in means.items())
        network.train()
    tqdm.write(line)
    return {"samples": step * stage.schedule.batch_size, **means}


@dataclass
class _Batches(Dataset[Any]):
    """Each step's batch has its own seed, so neither workers nor resuming change it."""

    stage: Stage
    seed: int

    def __getitem__(self, step: int) -> Any:
        return self.stage.sampler.sample_batch(self.stage.schedule.batch_size, f"{self.seed} {self.stage.name} {step}")


def _load_batches(stage: Stage, environment: Environment, steps: range) -> Iterable[Any]:
    dataset = _Batches(stage, environment.seed)
    worker_count = 0 if stage.has_stateful_sampler else environment.worker_count
    batches: Iterable[Any]
    if worker_count and sys.platform == "linux":
        batches = DataLoader(dataset, None, sampler=steps, num_workers=worker_count, multiprocessing_context="fork")
    else:  # without a safe fork, each process would get a copy of all the images
        batches = map_ordered(dataset.__getitem__, steps, worker_count + 1)
    return (_move_batch(batch, environment.device) for batch in batches)


def _move_batch(batch: Any, device: torch.device) -> Any:
    return batch._make(tensor.to(device) for tensor in batch)
