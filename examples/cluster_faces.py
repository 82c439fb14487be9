"""Groups the faces in a photo library by person, and prints one line of JSON for each cluster, largest first.

    python examples/cluster_faces.py PHOTOS [--recognizer MODEL.onnx]

Needs scikit-learn and dffdm's `recognition` extra. Memory grows with the square of the number of faces.
"""

import json
from collections import defaultdict
from pathlib import Path

import click
from sklearn.cluster import AgglomerativeClustering

import dffdm

MIN_QUALITY = 0.5  # small or blurred faces resemble each other, whoever they show
SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".heic"}


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--recognizer", "model", default="sface", help="sface, or an ONNX file.")
@click.option("--similarity", type=float, help="The minimum mean cosine similarity; by default the recognizer's.")
def main(directory: Path, model: str, similarity: float | None) -> None:
    detector, recognizer = dffdm.Detector(details=True, min_face=0.03), dffdm.Recognizer(model, threshold=similarity)
    records, embeddings = [], []
    for path in sorted(path for path in directory.rglob("*") if path.suffix.lower() in SUFFIXES):
        try:
            faces = detector.detect(path)
        except dffdm.DffdmError as error:
            click.echo(error, err=True)
            continue
        faces = faces[faces.quality >= MIN_QUALITY]
        records += [{"file": str(path), "box": face.to_dict()["box"]} for face in faces]
        embeddings.extend(recognizer(path, faces))

    # With average linkage, one false match cannot merge two people.
    clustering = AgglomerativeClustering(
        n_clusters=None, metric="cosine", linkage="average", distance_threshold=1 - recognizer.threshold
    )
    labels = clustering.fit_predict(embeddings) if len(embeddings) > 1 else range(len(embeddings))
    clusters = defaultdict(list)
    for label, record in zip(labels, records, strict=True):
        clusters[label].append(record)
    for cluster in sorted(clusters.values(), key=len, reverse=True):
        click.echo(json.dumps(cluster))


if __name__ == "__main__":
    main()
