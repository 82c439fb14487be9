"""Prints how far the backends agree, and how far `front` tolerates roll.

    python benches/agreement.py DATA

DATA holds the sets front and bioid.
"""

from pathlib import Path

import click
import numpy as np
from PIL import Image

from dffdm import Detector, datasets
from dffdm._geometry import boxes

# A model, the device to compare with the CPU, and the frame stride. The reference has the exact LRN.
COMPARISONS = ("front", "opencl", 6), ("ssd", "opencl", 20), ("alexnet", "opencl", 20), ("alexnet", "reference", 50)
ROLLS = 30, 45, 60, 75, 90, 120, 180


def format_agreement(model, device, frames):
    detectors = Detector(model, "cpu"), Detector(model, device)
    pairs = [[detector.detect(frame.pixels()) for detector in detectors] for frame in frames]
    ious = [float(boxes.compute_iou(a.boxes[0], b.boxes[0])) for a, b in pairs if a and b]
    disagreement_count = sum(bool(a) != bool(b) for a, b in pairs)
    summary = f"IoU median {np.median(ious):.3f}, min {min(ious):.3f}, of {len(ious)}"
    return f"{summary}; {disagreement_count} detected by only one"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data):
    frames = datasets.read(data / "front")
    for model, device, stride in COMPARISONS:
        click.echo(f"{model}, cpu and {device}: {format_agreement(model, device, frames[::stride])}")
    detector = Detector()
    portraits = [Image.fromarray(image.pixels()) for image in datasets.read_set(data / "bioid").pictures]
    for roll in ROLLS:
        rotated = (
            portrait.rotate(sign * roll, Image.Resampling.BILINEAR) for portrait in portraits for sign in (1, -1)
        )
        recall = np.mean([bool(detector.detect(image)) for image in rotated])
        click.echo(f"front at a roll of {roll}: recall {recall:.0%}")


if __name__ == "__main__":
    main()
