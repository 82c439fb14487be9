"""Crops faces from public datasets, and pseudo-labels their points, pose and eyes for `dffdm train details`.

usage: python tools/label_details.py SHARED SETS OUT

SHARED holds `data/train`. SETS has a directory for each of `EXTERNAL_DATASETS`; docs/training.md says what they hold.
If it is stopped, the same command resumes at the interrupted dataset.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

import dffdm
from dffdm._geometry import face_points
from dffdm._geometry.face_points import MIRRORED_LANDMARKS, as_complex
from dffdm._image import loading

SHARED, SETS, OUTPUT_DIRECTORY = map(Path, sys.argv[1:])
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benches"))
from baselines import estimators, geometry  # noqa: E402

type Array = np.ndarray
CROP_SIZE, CONTEXT = 176, 1.8  # a crop's size in pixels, and relative to the longer side of the face
MIN_FACE_SIZE = 48
# Each dataset's filename pattern and subsampling step.
EXTERNAL_DATASETS = {
    "300w": (r"\.(jpg|png)$", 1),
    "closed": (r"\.jpg$", 1),
    "yawn": (r"\.jpg$", 1),
    "aflw": (r"AFLW_GT_crop/.*jpg$", 1),
    "cfp": (r"profile/.*jpg$", 1),
    "celeba": (r"\.jpg$", 5),
}
SHARED_DATASETS = ("fairface", "genki4k", "aaf", "ytfaces_kp")
TIGHT_DATASETS = ("aflw", "cfp", "closed", "fairface")  # cropped so tightly that the detector needs padding
BACKGROUND_STEP = 2
AFLW_TO_IBUG = {0: 17, 1: 19, 2: 21, 3: 22, 4: 24, 5: 26, 6: 36, 8: 39, 9: 42, 11: 45, 14: 30, 17: 48, 19: 54, 20: 8}
MAX_POSE_DIFFERENCE, MAX_POINT_DIFFERENCE = 25, 0.045  # between the teachers, in degrees and in face sizes
MAX_MESH_YAW, MAX_EYE_YAW = 65, 60
MESH_EYES = ([160, 159, 158], [144, 145, 153], (33, 133)), ([385, 386, 387], [380, 374, 373], (362, 263))
LID_CLOSURE = 0.7
CLOSED, OPEN = 0.05, 0.125  # an eye's height over its width; narrow eyes lie between, and are left unlabelled
MAX_POINT_OFFSET = 0.2  # face sizes from the expected position, beyond which a publisher's point is an outlier
RIDGE = 2

UNKNOWN = np.full((68, 2), np.nan)
MESH_REGRESSOR = estimators.load_mesh_regressor()


class Source(NamedTuple):
    file: Path
    points: Array  # the publisher's, NaN where there are none


def list_sources(name: str) -> Iterator[Source]:
    if name in SHARED_DATASETS:
        yield from (Source(file, UNKNOWN) for file in sorted((SHARED / "data/train" / name).iterdir()))
        return
    pattern, step = EXTERNAL_DATASETS[name]
    files = sorted(file for file in (SETS / name).rglob("*") if re.search(pattern, file.as_posix()))[::step]
    if name == "aflw":
        yield from list_aflw_sources(files)
        return
    for file in files:
        text = file.with_suffix(".pts").read_text().rpartition("{")[2] if name == "300w" else ""
        numbers = np.array(re.findall(r"-?[\d.]+", text), float)
        yield Source(file, numbers.reshape(68, 2) - 0.5 if len(numbers) == 136 else UNKNOWN)


def list_aflw_sources(files: list[Path]) -> Iterator[Source]:
    """With those of AFLW's points that iBUG has too, and without the photos of AFLW2000, which is a test set."""
    root = SETS / "aflw/test_codes"
    names, test = ((root / f"test.data/{n}_crop.list").read_text().split() for n in ("AFLW_GT", "AFLW2000-3D"))
    annotations, regions = (np.load(root / f"test.configs/AFLW_GT_{n}.npy") for n in ("pts21", "crop_roi_box"))
    numbers, excluded = {name: n for n, name in enumerate(names)}, {Path(name).stem for name in test}
    for file in files:
        if file.stem.split("_")[0] not in excluded:
            annotated, region = annotations[numbers[file.name]].T[list(AFLW_TO_IBUG)], regions[numbers[file.name]]
            inside = (annotated - region[:2]) / (region[2:] - region[:2]) * loading.size(file)
            points = UNKNOWN.copy()
            points[list(AFLW_TO_IBUG.values())] = np.where(annotated.min(1, keepdims=True) > 0, inside, np.nan)
            yield Source(file, points)


def pad_image(image: Array, margin: int) -> Array:
    return cv2.copyMakeBorder(image, *[margin] * 4, cv2.BORDER_CONSTANT, value=cv2.mean(image))


class Teachers:
    def __init__(self) -> None:
        self.detector, self.rotated_detector = dffdm.Detector(min_face=0.05), dffdm.Detector(rotations=True)
        self.mesh, self.pfld, self.fsanet, self.tddfa = map(
            estimators.make_estimator, ("mediapipe", "pfld", "fsanet", "3ddfa")
        )

    def crop_face(self, name: str, source: Source) -> tuple[Array, Array, Array] | None:
        """The crop, the face in it as a baseline detector's row, and the publisher's points in it."""
        image, points = np.asarray(Image.open(source.file).convert("RGB")), source.points
        if name == "closed":  # the source has half of these rotated by 180 degrees
            image = cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA)
            faces = self.rotated_detector.detect(pad_image(image, 30))
            image = image[::-1] if faces and faces[0].turn == 180 else image
        if name == "300w" and np.isfinite(points).all():
            radius = 1.6 * np.ptp(points, axis=0).max()
            low, high = (np.maximum(points.mean(0) + side, 0).astype(int) for side in (-radius, radius))
            part, step = Image.fromarray(image[low[1] : high[1], low[0] : high[0]]), max(int(radius / CROP_SIZE), 1)
            image, points = np.asarray(part.reduce(step)), (points - low) / step
        margin = len(image) // 4 * (name in TIGHT_DATASETS)
        image, points = pad_image(image, margin), points + margin
        center = points.mean(0) if np.isfinite(points).all() else np.divide(image.shape[1::-1], 2)
        for face in self.detector.detect(image):
            low, high = face.box[:2], face.box[2:]
            if (high - low).max() > MIN_FACE_SIZE and (name == "yawn" or ((low < center) & (center < high)).all()):
                side = CONTEXT * float((high - low).max())
                large, to_image = geometry.crop_square(
                    image, (low + high) / 2, side, 0, CROP_SIZE * int(np.ceil(side / CROP_SIZE))
                )
                origin, scale = to_image[:, 2], CROP_SIZE / side
                row = np.r_[
                    (low - origin) * scale, (high - low) * scale, 1, ((face.landmarks - origin) * scale).ravel()
                ]
                return (
                    cv2.resize(large, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA),
                    row,
                    (points - origin) * scale,
                )
        return None

    def estimate(self, crop: Array, face: Array) -> dict[str, Array]:
        """All teachers but the mesh also run on the mirrored crop, which cancels their left-right bias."""
        mirrored_face, mirrored_crop = face.copy(), crop[:, ::-1].copy()
        mirrored_face[0] = CROP_SIZE - face[0] - face[2]
        mirrored_face[5:] = (face[5:].reshape(5, 2)[MIRRORED_LANDMARKS] * (-1, 1) + (CROP_SIZE, 0)).ravel()
        rotations = [
            geometry.convert_pose_to_matrix(read(crop, face).pose)
            + geometry.convert_pose_to_matrix(read(mirrored_crop, mirrored_face).pose * (-1, 1, -1))
            for read in (self.fsanet, self.tddfa)
        ]
        pfld = (
            self.pfld(crop, face).points
            + self.pfld(mirrored_crop, mirrored_face).points[face_points.MIRRORED] * (-1, 1)
            + (CROP_SIZE, 0)
        ) / 2
        mesh = self.mesh(crop, face)
        return {"rotations": sum(rotations), "pfld": pfld, "mesh": mesh.mesh[:468], "mesh_pose": mesh.pose}


def load_estimates(name: str, teachers: Teachers) -> dict[str, Array]:
    """Write a dataset's crops, and cache the teachers' estimates."""
    if not (cache_file := OUTPUT_DIRECTORY / f"{name}.npz").exists():
        (OUTPUT_DIRECTORY / name).mkdir(parents=True, exist_ok=True)
        rows = []
        for source in tqdm(list(list_sources(name)), name, mininterval=5):
            if cropped := teachers.crop_face(name, source):
                crop, face, points = cropped
                Image.fromarray(crop).save(
                    OUTPUT_DIRECTORY / (file := f"{name}/{len(rows)}.jpg"), quality=95, subsampling=0
                )
                rows.append({"name": file, "set": name, "face": face, "given": points, **teachers.estimate(crop, face)})
        np.savez(cache_file, **{key: np.array([row[key] for row in rows]) for key in rows[0]})
    return dict(np.load(cache_file))


def fit_points(table: dict[str, Array], is_reliable: Array) -> Array:
    """The two teachers' mean, plus a ridge regression toward the publishers' annotation convention."""
    mesh, pfld, annotated = table["mesh"].astype(float), as_complex(table["pfld"]), as_complex(table["given"])
    blend, centred = as_complex(MESH_REGRESSOR @ mesh[..., :2]), mesh - mesh.mean(1, keepdims=True)
    eye_line = as_complex(mesh[:, 263] - mesh[:, 33])
    unit = (eye_line / abs(eye_line) * centred.std((1, 2)))[:, None]
    shape, gap = as_complex(centred) / unit, (pfld - blend) / unit
    features = np.c_[shape.real, shape.imag, centred[..., 2] / abs(unit), gap.real, gap.imag, np.ones(len(mesh))]
    mean, known = (blend + pfld) / 2, np.isfinite(annotated).all(1) & is_reliable
    x, residuals = features[known], ((annotated - mean) / unit)[known]
    return mean + features @ np.linalg.solve(x.T @ x + RIDGE * np.eye(x.shape[1]), x.T @ residuals) * unit


def align_points(points: Array, source: Array, target: Array) -> Array:
    """Apply the scale and translation that best map `source` to `target`."""
    scale = np.vdot(source - source.mean(), target - target.mean()).real / (abs(source - source.mean()) ** 2).sum()
    return (points - source.mean()) * scale + target.mean()


def project_canonical_points(rotation: Array, annotated: Array, landmarks: Array) -> Array:
    """The canonical face at that pose, fitted to the known points. For profiles, where the teachers are unreliable."""
    head = as_complex(MESH_REGRESSOR @ estimators.load_canonical_mesh()[0] @ rotation.T)
    head = align_points(head, face_points.extract_landmarks(head), landmarks)
    known = abs(annotated - head) < MAX_POINT_OFFSET * CROP_SIZE / CONTEXT
    head = align_points(
        head, np.r_[head[known], face_points.extract_landmarks(head)], np.r_[annotated[known], landmarks]
    )
    weights = np.exp(-((abs(head[:, None] - head[known]) / (CROP_SIZE / 16)) ** 2))
    return head + weights @ (annotated - head)[known] / (weights.sum(1) + 0.3)


def label_eyes(mesh: Array) -> list[float | None]:
    apertures = [abs(mesh[upper] - mesh[lower]).mean() / abs(mesh[a] - mesh[b]) for upper, lower, (a, b) in MESH_EYES]
    return [0 if aperture < CLOSED else 1 if aperture > OPEN else None for aperture in apertures]


def close_eyelids(points: Array, eyes: list[float | None]) -> Array:
    """The teachers leave a gap between closed lids."""
    points = points.copy()
    for eye in (points[part] for part, state in zip(face_points.EYES, eyes, strict=True) if state == 0):
        eye[[1, 2]] += LID_CLOSURE * (eye[[5, 4]] - eye[[1, 2]])
    return points


def label_faces(table: dict[str, Array]) -> Iterator[dict[str, Any]]:
    coarse_rotations = np.array([geometry.find_nearest_rotation(total) for total in table["rotations"]])
    mesh_rotations = np.array([geometry.convert_pose_to_matrix(pose) for pose in table["mesh_pose"]])
    pose_difference = np.degrees(np.arccos((((coarse_rotations * mesh_rotations).sum((1, 2)) - 1) / 2).clip(-1, 1)))
    yaw = np.degrees(np.arcsin(abs(coarse_rotations[:, 0, 2])))
    blend = as_complex(MESH_REGRESSOR @ table["mesh"][..., :2])
    gap = abs(blend - as_complex(table["pfld"]))[:, 17:].mean(1) / (CROP_SIZE / CONTEXT)
    is_reliable = (pose_difference < MAX_POSE_DIFFERENCE) & (gap < MAX_POINT_DIFFERENCE) & (yaw < MAX_MESH_YAW)
    mesh_weight = 4 * ((MAX_MESH_YAW - yaw) / 30).clip(0, 1) * (pose_difference < MAX_POSE_DIFFERENCE)
    fitted = fit_points(table, is_reliable)
    for n, face in enumerate(table["face"]):
        rotation = geometry.find_nearest_rotation(table["rotations"][n] + mesh_weight[n] * mesh_rotations[n])
        annotated, landmarks = as_complex(table["given"][n]), as_complex(face[5:].reshape(5, 2))
        eyes = label_eyes(as_complex(table["mesh"][n])) if is_reliable[n] and yaw[n] < MAX_EYE_YAW else [None, None]
        eyes = [0, 0] if table["set"][n] == "closed" else eyes
        if np.isfinite(annotated).all():
            points, by, weight = annotated, "publisher", 2.0
        elif is_reliable[n]:
            points, by, weight = close_eyelids(fitted[n], eyes), "model", 1.0
        else:
            points = project_canonical_points(rotation, annotated, landmarks)
            by, weight = "model", 0.3 if yaw[n] > 45 else 0.05
        yield {
            "box": face[:4].round(1).tolist(),
            "points": face_points.as_pairs(points).round(2).tolist(),
            "points_weight": weight,
            "labelled_by": by,
            "pose": geometry.convert_matrix_to_pose(rotation).round(2).tolist(),
            "eyes_open": eyes,
        }


def main() -> None:
    teachers = Teachers()
    parts = [load_estimates(name, teachers) for name in (*EXTERNAL_DATASETS, *SHARED_DATASETS)]
    table = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    pairs = zip(table["name"].tolist(), label_faces(table), strict=True)
    rows = [{"file": file, "width": CROP_SIZE, "height": CROP_SIZE, "faces": [face]} for file, face in pairs]
    others = map(json.loads, (SHARED / "data/train/labels.jsonl").read_text().splitlines())
    for row in [row for row in others if not row["faces"]][::BACKGROUND_STEP]:
        rows.append(row | {"file": str((SHARED / "data/train" / row["file"]).resolve())})
    (OUTPUT_DIRECTORY / "labels.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
