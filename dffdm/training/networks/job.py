"""A training run's arguments, and what follows from them: the split, the schedules and the checkpoints' location."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import cv2
import torch

from dffdm import modelfile
from dffdm.datasets import LabelledPicture
from dffdm.errors import DataError, DeviceError, ModelError, require
from dffdm.training.cache import Cache
from dffdm.training.networks.loop import Environment, Schedule

MAX_VALIDATION_IMAGES = 2000
LARGE_DATASET_FACES = 40_000  # fine-tuning on fewer has fewer steps and a lower learning rate


@dataclass(frozen=True)
class Job:
    annotations: Sequence[LabelledPicture]
    output: Path
    overwrite: bool = False
    initial_model: str | Path | None = None  # to fine-tune; None trains from scratch
    networks: Sequence[str] = ()  # train only these of `initial_model`'s networks
    teacher: str | Path | None = None  # a model whose last refinement network is distilled
    steps: int | None = None  # these three apply to each stage; None is the recipe's value
    batch_size: int | None = None
    learning_rate: float | None = None
    validation_fraction: float = 0.05
    seed: int = 0
    device: str = "auto"
    threads: int = 1

    @property
    def face_count(self) -> int:
        return sum(len(annotation.faces) for annotation in self.annotations)

    def load_initial_model(self, kind: str) -> modelfile.Model | None:
        if self.initial_model is None:
            return None
        model = modelfile.load(self.initial_model)
        if model.kind != kind:
            raise ModelError(f"{self.initial_model}: this command fine-tunes a model of kind {kind}, not {model.kind}")
        return model

    def split_dataset(self) -> tuple[list[LabelledPicture], list[LabelledPicture]]:
        """The training and the validation images, stratified by whether they have a face."""
        training, validation = [], []
        fraction = min(self.validation_fraction, MAX_VALIDATION_IMAGES / len(self.annotations))
        for has_faces in (True, False):
            group = [annotation for annotation in self.annotations if bool(len(annotation.faces)) == has_faces]
            Random(self.seed).shuffle(group)
            count = min(math.ceil(fraction * len(group)), len(group) // 2)
            validation += group[:count]
            training += group[count:]
        return training, validation

    def make_schedule(self, from_scratch: Schedule, fine_tuning: Schedule, is_new: bool = False) -> Schedule:
        """`fine_tuning` is the recipe's schedule for a large dataset. `is_new` forces `from_scratch`."""
        schedule = replace(from_scratch, from_scratch=True)
        if self.initial_model is not None and not is_new:
            size_ratio = min(self.face_count / LARGE_DATASET_FACES, 1)
            schedule = replace(
                fine_tuning,
                steps=max(round(fine_tuning.steps * size_ratio), 150),
                batch_size=fine_tuning.batch_size // (1 if size_ratio > 0.05 else 2),
                learning_rate=fine_tuning.learning_rate * max(math.sqrt(size_ratio), 0.1),
                initial_weight=fine_tuning.initial_weight * (1 - size_ratio),
            )
        overrides = {name: getattr(self, name) for name in ("steps", "batch_size", "learning_rate")}
        return replace(schedule, **{name: value for name, value in overrides.items() if value})

    def make_environment(self, recipe: str) -> Environment:
        """Its cache is beside `output`, where only the same job finds it."""
        require(self.face_count, "the dataset has no face to train on", DataError)
        if self.device == "cuda" and not torch.cuda.is_available():
            raise DeviceError("PyTorch finds no CUDA device; train with --device cpu, or install a CUDA build of torch")
        uses_cuda = self.device != "cpu" and torch.cuda.is_available()
        torch.set_num_threads(1 if uses_cuda else self.threads)
        cv2.setNumThreads(0)  # its threads only slow such small warps
        models = [modelfile.locate_model(model) for model in (self.initial_model, self.teacher) if model]
        cache = Cache.for_model(self.output).with_annotation_key(self.annotations).with_file_key(models)
        cache = cache.with_key(recipe, self.networks, self.validation_fraction, self.seed)
        cache = cache.with_key(self.steps, self.batch_size, self.learning_rate)
        device = torch.device("cuda" if uses_cuda else "cpu")
        return Environment(cache, self.seed, device, self.threads - 1 if uses_cuda else 0)
