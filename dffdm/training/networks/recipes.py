"""The stages that make each model, from annotated images to its file."""

import gc
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from dffdm import modelfile
from dffdm._detection.cascade.settings import PROPOSAL_GRAPH, CascadeSettings, RefinementStage
from dffdm._detection.landmarks.estimator import LandmarkEstimator
from dffdm._detection.landmarks.settings import EYE_GRAPH, LANDMARK_GRAPH, LandmarkSettings
from dffdm._engine.graph import Graph
from dffdm._engine.operations import Conv
from dffdm._geometry import boxes
from dffdm._utils.parallel import get_cpu_count, map_ordered
from dffdm._utils.settings import parse_settings
from dffdm.datasets._types import DETAIL_SHAPES, LabelledPicture
from dffdm.detector import Detector
from dffdm.errors import DataError, require
from dffdm.faces import Faces
from dffdm.modelfile import Model
from dffdm.training.images import load_images
from dffdm.training.networks import architectures, blendshapes, eyes, landmarks, losses, mining
from dffdm.training.networks.job import Job
from dffdm.training.networks.loop import LossFunction, Sampler, Schedule, Stage, train_network
from dffdm.training.networks.mosaics import MosaicSampler
from dffdm.training.networks.quantization import quantize_graph
from dffdm.training.networks.refinement import CropSampler, RefinementLoss, Teacher
from dffdm.training.networks.sample_pool import SamplePool

# From scratch, and for fine-tuning on a large dataset.
SCHEDULES = {
    "front": (Schedule(28_000, 384, 6e-3), Schedule(6000, 128, 2.5e-4, initial_weight=0.35)),
    "refinement": (Schedule(100_000, 256, 3.5e-3), Schedule(4000, 192, 3e-4, initial_weight=0.4)),
    "details": (Schedule(60_000, 96, 4e-3), Schedule(8000, 96, 4e-4, initial_weight=0.2)),
    "blendshapes": (Schedule(1400, 256, 3e-3), Schedule(4000, 256, 1e-3)),
    "eyes": (Schedule(8000, 128, 5e-3), Schedule(4000, 128, 4e-4, initial_weight=0.2)),
    "ssd": (Schedule(28_000, 128, 3e-3), Schedule(2000, 48, 3e-4, frozen_operations=22)),
    "trunk": (Schedule(48_000, 128, 2e-3), Schedule(2000, 16, 3e-4)),
}
DETAIL_NETWORKS = LANDMARK_GRAPH, "blendshapes", EYE_GRAPH
MINING_MIN_FACES = 0.1, 0.04
PROPOSAL_MINING_THRESHOLD = 0.25
MINING_SCORE_FACTOR = (
    0.5  # of a stage's `min_score`; the earlier networks reject more of the images that they trained on
)
CALIBRATION_BATCHES, CALIBRATION_BATCH_SIZE = 16, 64


class TrainingRun:
    """One job's data, and the record of its stages."""

    def __init__(self, job: Job, recipe: str, initial_model: Model | None) -> None:
        self.job, self.environment = job, job.make_environment(recipe)
        training, validation = job.split_dataset()
        self.splits = [split for split in (training, validation) if any(len(image.faces) for image in split)]
        self.record: dict[str, Any] = {"images": len(training), "validation images": len(validation), "seed": job.seed}
        if initial_model:
            self.record["started from"] = initial_model.training

    @cached_property
    def pools(self) -> list[SamplePool]:
        return [SamplePool(load_images(split)) for split in self.splits]

    def train(
        self,
        name: str,
        graph: Graph,
        recipe: str,
        loss: LossFunction,
        samplers: Sequence[Sampler],
        is_new: bool = False,
    ) -> Graph:
        """`samplers` has one for each split. `is_new` says that the initial model lacks this network."""
        schedule = self.job.make_schedule(*SCHEDULES[recipe], is_new)
        stage = Stage(name, graph, loss, schedule, samplers[0], samplers[1] if len(samplers) > 1 else None)
        graph, history = train_network(stage, self.environment)
        self.record[name] = {**asdict(schedule), "validation": history}
        return graph

    def save(self, model: Model) -> None:
        modelfile.save(replace(model, training=self.record), self.job.output, self.job.overwrite)
        gc.collect()  # a reference cycle may still map a cached file
        self.environment.cache.clear()


def train_front(job: Job) -> None:
    _train_cascade(job, "front")


def train_ssd(job: Job) -> None:
    _train_cascade(job, "ssd")


def _train_cascade(job: Job, recipe: str) -> None:
    initial_model = job.load_initial_model("cascade")
    has_landmarks = any(np.isfinite(annotation.landmarks).any() for annotation in job.annotations)
    model = initial_model or architectures.create_cascade(recipe, job.seed, has_landmarks)
    for name in job.networks:
        require(initial_model and name in model.graphs, f"--only {name} needs --from a model with that network")
    if initial_model and not has_landmarks:  # the landmarks would drift if no loss held them
        detector = Detector(model, "cpu", photo=True)
        job = replace(job, annotations=[_pseudo_label_landmarks(image, detector) for image in job.annotations])
    run, graphs = TrainingRun(job, recipe, initial_model), dict(model.graphs)
    settings, names = parse_settings(CascadeSettings, model.settings), job.networks or list(graphs)
    teacher = modelfile.load(job.teacher) if job.teacher else None

    if PROPOSAL_GRAPH in names:
        proposal_only = replace(settings, calibration=None, refinement_stages=())
        detectors = _make_miners(proposal_only, graphs, PROPOSAL_MINING_THRESHOLD) if initial_model else []
        mosaics = [_make_mosaic_sampler(settings, pool, detectors) for pool in run.pools]
        loss = losses.DetectionLoss(settings.levels, settings.refine_landmarks)
        trained = run.train(PROPOSAL_GRAPH, graphs[PROPOSAL_GRAPH], recipe, loss, mosaics)
        graphs[PROPOSAL_GRAPH] = _quantize(trained, mosaics[0])
    for index, stage in enumerate(settings.refinement_stages):
        if stage.graph in names:
            earlier_stages = replace(settings, refinement_stages=settings.refinement_stages[:index])
            detectors = _make_miners(earlier_stages, graphs, MINING_SCORE_FACTOR * stage.min_score)
            graphs[stage.graph] = _train_refinement(run, graphs[stage.graph], stage, detectors, teacher)
    run.save(replace(model, graphs=graphs))


def _train_refinement(
    run: TrainingRun, graph: Graph, stage: RefinementStage, detectors: list[Detector], teacher: Model | None
) -> Graph:
    """The patches are unmapped on return, since Windows cannot delete a mapped file."""
    samplers = []
    for index, split in enumerate(run.splits):
        file = run.environment.cache.get_path(f"patches-{stage.graph}-{index}")
        patches = mining.mine_patches(split, detectors, mining.compute_patch_size(stage), file)
        samplers.append(CropSampler(patches, stage, run.environment.device))
    loss = RefinementLoss(samplers[0], _make_teacher(teacher, samplers[0]) if teacher else None)
    return _quantize(run.train(stage.graph, graph, "refinement", loss, samplers), samplers[0])


def _make_miners(settings: CascadeSettings, graphs: dict[str, Graph], threshold: float) -> list[Detector]:
    detector = Detector(Model("cascade", asdict(settings), graphs), "cpu", threshold=threshold)
    return [detector.with_options(min_face=min_face) for min_face in MINING_MIN_FACES]


def _make_teacher(model: Model, sampler: CropSampler) -> Teacher:
    stages = parse_settings(CascadeSettings, model.settings).refinement_stages if model.kind == "cascade" else ()
    require(stages, "--teacher must be a model with a refinement network")
    return Teacher(model.get_graph(stages[-1].graph), stages[-1], sampler)


def _make_mosaic_sampler(settings: CascadeSettings, pool: SamplePool, detectors: list[Detector]) -> MosaicSampler:
    size = min(max(settings.pyramid.max_short_side // 32, 4), 8) * 32
    min_face_size = min(0.85 * settings.pyramid.min_face_size / settings.pyramid.size_tolerance, 24)
    mined = map_ordered(lambda image: mining.mine_hard_negatives(image, detectors), pool.images, get_cpu_count())
    negatives = [negative for image_negatives in mined for negative in image_negatives]
    return MosaicSampler(pool, size, min_face_size, min(settings.pyramid.max_face_size, 1.4 * size), negatives)


def _quantize(graph: Graph, sampler: Sampler) -> Graph:
    batches = (sampler.sample_batch(CALIBRATION_BATCH_SIZE, f"calibration {i}") for i in range(CALIBRATION_BATCHES))
    return quantize_graph(graph, (batch.inputs.cpu() for batch in batches))


def _pseudo_label_landmarks(annotation: LabelledPicture, detector: Detector) -> LabelledPicture:
    faces = detector.detect(annotation.pixels())
    if faces.landmarks is None or not faces:
        return annotation
    iou = boxes.compute_iou(annotation.boxes[:, None], faces.boxes)
    is_matched = iou.max(1)[:, None, None] > 0.3
    return replace(annotation, landmarks=np.where(is_matched, faces.landmarks[iou.argmax(1)], np.float32("nan")))


def train_details(job: Job) -> None:
    """The blendshape branch and the eye network are trained if there are labels or pseudo-labels for them."""
    initial_model = job.load_initial_model("landmarks")
    require(initial_model or not job.networks, "--only needs --from")
    model = initial_model or architectures.create_landmark_model(job.seed)
    settings, graphs = parse_settings(LandmarkSettings, model.settings), dict(model.graphs)
    names = job.networks or DETAIL_NETWORKS
    labeled = [image for image in job.annotations if image.has_labels(*DETAIL_SHAPES).any()]
    require(labeled, "no face in the dataset has `points`, a `pose` or another label of details", DataError)
    labeled = _pseudo_label_details(labeled, initial_model or modelfile.load(modelfile.SHIPPED_DETAILS))
    backgrounds = [image for image in job.annotations if not len(image.boxes)]
    run = TrainingRun(replace(job, annotations=labeled + backgrounds), "details", initial_model)

    def select_pools(name: str, fields: Sequence[str]) -> list[SamplePool]:
        """The splits that have labels for the network `name`; none if the training split has none."""
        has_labels = [any(landmarks.find_labeled_faces(image, fields).any() for image in split) for split in run.splits]
        require(has_labels[0] or name not in job.networks, f"no face has a label for --only {name}", DataError)
        return list(compress(run.pools, has_labels)) if has_labels[0] else []

    backbone, branch = blendshapes.split_graph(graphs[LANDMARK_GRAPH])
    if LANDMARK_GRAPH in names:
        samplers = [landmarks.LandmarkSampler(pool, settings) for pool in run.pools]
        backbone = run.train("details", backbone, "details", landmarks.compute_losses, samplers)
        backbone = landmarks.remove_point_bias(_quantize(backbone, samplers[0]), samplers[0])
        graphs[LANDMARK_GRAPH] = blendshapes.attach_branch(backbone, branch, settings) if branch else backbone
    # The branch reads the backbone's features, so it is trained whenever the backbone is.
    if {LANDMARK_GRAPH, "blendshapes"} & {*names} and (pools := select_pools("blendshapes", ["blendshapes"])):
        graphs[LANDMARK_GRAPH] = _train_blendshapes(run, pools, backbone, branch, settings)
    if EYE_GRAPH in names and (pools := select_pools(EYE_GRAPH, ["irises", "eye_gaze"])):
        is_new = settings.eyes is None
        settings = replace(settings, eyes=settings.eyes or eyes.DEFAULT_SETTINGS)
        crops = [eyes.EyeSampler(pool, settings) for pool in pools]
        graph = architectures.build_eye_network(job.seed) if is_new else graphs[EYE_GRAPH]
        graphs[EYE_GRAPH] = _quantize(run.train(EYE_GRAPH, graph, "eyes", eyes.compute_losses, crops, is_new), crops[0])
    run.save(replace(model, settings=asdict(settings), graphs=graphs))


def _train_blendshapes(
    run: TrainingRun, pools: list[SamplePool], backbone: Graph, branch: Graph | None, settings: LandmarkSettings
) -> Graph:
    """Return `backbone`, which is frozen, with the trained branch attached."""
    is_new = branch is None
    feature_index = blendshapes.find_feature_index(backbone, settings)
    size, _, channel_count = backbone.infer_shapes(settings.input_size, settings.input_size)[feature_index]
    branch = branch or architectures.build_blendshape_branch(run.job.seed, channel_count, size)
    schedule = run.job.make_schedule(*SCHEDULES["blendshapes"], is_new)
    sample_count = schedule.steps * schedule.batch_size
    samplers = [blendshapes.FeatureSampler(pool, backbone, settings, sample_count) for pool in pools]
    branch = run.train("blendshapes", branch, "blendshapes", blendshapes.compute_losses, samplers, is_new)
    branch = blendshapes.disable_outputs(_quantize(branch, samplers[0]), samplers[0].is_unused)
    return blendshapes.attach_branch(backbone, branch, settings)


def _pseudo_label_details(images: list[LabelledPicture], model: Model) -> list[LabelledPicture]:
    """Fill in each value that no face has a label for: the outputs share their features, so each needs a loss."""
    missing = {
        name: np.isnan(np.concatenate([getattr(image, name) for image in images])).all(0) for name in DETAIL_SHAPES
    }
    estimator = LandmarkEstimator(model, "cpu")
    missing = {name: mask for name, mask in missing.items() if mask.any() and name in estimator.field_names}

    def label_image(image: LabelledPicture) -> LabelledPicture:
        faces = Faces({"unclipped_boxes": image.boxes, "scores": np.ones(len(image.boxes))}, image.width, image.height)
        fields = estimator.estimate(image.pixels(), faces).fields
        labels: dict[str, Any] = {
            name: np.where(mask, fields[name], getattr(image, name)) for name, mask in missing.items()
        }
        return replace(image, **labels)

    return list(map(label_image, images)) if missing else images


def train_trunk(job: Job) -> None:
    """The file holds the backbone in float16, and apart from it the head, by which the SVMs' features are projected."""
    initial_model = job.load_initial_model("trunk")
    graph = _attach_head(initial_model) if initial_model else architectures.build_alexnet(job.seed)
    run = TrainingRun(job, "trunk", initial_model)
    samplers = [MosaicSampler(pool, 128, 64, 180, []) for pool in run.pools]
    *body, head = run.train("trunk", graph, "trunk", losses.compute_part_losses, samplers).operations
    assert isinstance(head, Conv)
    body = [replace(op, weight=op.weight.astype(np.float16)) if isinstance(op, Conv) else op for op in body]
    tensors = {"head": head.weight[:, :, 0, 0], "head_bias": head.bias}
    run.save(Model("trunk", {}, {"trunk": Graph(3, tuple(body), head.inputs)}, tensors))


def _attach_head(model: Model) -> Graph:
    require("trunk" in model.graphs and {"head", "head_bias"} <= model.tensors.keys(), "the trunk file lacks its head")
    body = model.graphs["trunk"]
    head = Conv(inputs=body.outputs, weight=model.tensors["head"][..., None, None], bias=model.tensors["head_bias"])
    return Graph(3, (*body.operations, head), (len(body.operations) + 1,))
