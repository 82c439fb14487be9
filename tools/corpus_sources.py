"""The public datasets in the training corpus of `front`, and how each of their images is labelled."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

type Row = dict[str, Any]
LAST_TEST_PET = 1300  # Asirra's numbers up to this are test data
ANIMAL_CLASSES = range(7, 389)  # of ImageNet
MIN_LABEL_SIZE = 6  # pixels


class Policy(NamedTuple):
    """How an image with no face labels is pseudo-labelled and stored."""

    positive_score: float  # the labelling model's score from which a detection is a face
    ignore_score: float  # and from which it is an ignore region
    labeling_size: int = 416  # the longer side at which that model sees the image
    stored_size: int = 448


PEOPLE = Policy(0.55, 0.2)
PEOPLE_AND_PETS = Policy(0.78, 0.25)
FEW_PEOPLE = Policy(0.7, 0.3, labeling_size=288, stored_size=320)
NO_PEOPLE = Policy(np.inf, 0.62, stored_size=320)
PETS = Policy(np.inf, 0.72, stored_size=224)
FACE_CROPS = Policy(0.35, 0.15, labeling_size=128, stored_size=192)
MASKED_FACES = Policy(0.45, 0.15, labeling_size=320)


class SourceImage(NamedTuple):
    file: Path
    policy: Policy | None = None
    faces: list[Row] | None = None  # the publisher's, if there is no policy


def choose_policy(has_people: bool, has_pets: bool) -> Policy:
    if not has_people:
        return NO_PEOPLE
    return PEOPLE_AND_PETS if has_pets else PEOPLE


def list_wider(directory: Path) -> Iterator[SourceImage]:
    """`label.txt` is RetinaFace's: a box, then five landmarks as x, y and a flag, or -1."""
    for block in (directory / "label.txt").read_text().split("#")[1:]:
        name, *lines = block.strip().splitlines()
        faces = []
        for values in (np.array(line.split(), float) for line in lines):
            landmarks = values[4:19].reshape(5, 3)[:, :2] if values[4] >= 0 else None
            ignore = min(values[2:4]) < MIN_LABEL_SIZE
            faces.append({"box": values[:4], "landmarks": landmarks, "ignore": ignore, "labelled_by": "publisher"})
        yield SourceImage(directory / Path(name).name, faces=faces)


def list_voc(directory: Path) -> Iterator[SourceImage]:
    for annotation in sorted(directory.glob("Annotations/*.xml")):
        names = set(re.findall(r"<name>(\w+)", annotation.read_text()))
        file = directory / "JPEGImages" / f"{annotation.stem}.jpg"
        yield SourceImage(file, choose_policy("person" in names, bool(names & {"cat", "dog"})))


def list_coco(directory: Path) -> Iterator[SourceImage]:
    """In YOLO's layout, where class 0 is a person, and 15, 16 and 77 are a cat, a dog and a teddy bear."""
    for annotation in sorted(directory.glob("labels/*/*.txt")):
        classes = set(re.findall(r"^\d+", annotation.read_text(), re.MULTILINE))
        file = directory / "images" / annotation.parent.name / f"{annotation.stem}.jpg"
        yield SourceImage(file, choose_policy("0" in classes, bool(classes & {"15", "16", "77"})))


def list_flickr8k(directory: Path) -> Iterator[SourceImage]:
    captions = (directory / "captions.txt").read_text().lower().splitlines()
    with_dogs = {line.split(",")[0] for line in captions if "dog" in line}
    return (image for image in list_files("*.jpg", PEOPLE, directory) if image.file.name not in with_dogs)


def list_imagenet(directory: Path) -> Iterator[SourceImage]:
    for file in sorted(directory.glob("*/*.JPEG")):
        yield SourceImage(file, NO_PEOPLE if int(file.parent.name) in ANIMAL_CLASSES else FEW_PEOPLE)


def list_aflw(directory: Path) -> Iterator[SourceImage]:
    test_names = {file.stem for file in directory.glob("AFLW-2000-3D/*.jpg")}
    images = list_files("AFLW_GT_crop/*.jpg", FACE_CROPS, directory)
    yield from [image for image in images if image.file.stem.split("_")[0] not in test_names][::2]


def list_asirra(directory: Path) -> Iterator[SourceImage]:
    images = list_files("*.jpg", PETS, directory)
    return (image for image in images if int(image.file.stem.split(".")[1]) > LAST_TEST_PET)


def list_files(pattern: str, policy: Policy, directory: Path) -> Iterator[SourceImage]:
    return (SourceImage(file, policy) for file in sorted(directory.glob(pattern)))


SOURCES: dict[str, Callable[[Path], Iterator[SourceImage]]] = {
    "wider": list_wider,
    "voc": list_voc,
    "coco": list_coco,
    "oxford_pets": partial(list_files, "*.jpg", PETS),
    "asirra": list_asirra,
    "imagenet": list_imagenet,
    "flickr8k": list_flickr8k,
    "aflw": list_aflw,
    "cfp": partial(list_files, "*/profile/*.jpg", FACE_CROPS),
    "mafa": partial(list_files, "test_*.jpg", MASKED_FACES),
}
