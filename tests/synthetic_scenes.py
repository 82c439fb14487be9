"""Images of several faces, from the two portraits. All but `make_degraded_scene` are bit-exact."""

import numpy as np
from PIL import Image, ImageFilter


def make_heads(astronaut, hopper):
    return [Image.fromarray(astronaut[30:210, 150:300]), Image.fromarray(hopper[50:410, 112:412]).reduce(2)]


def make_crowd(astronaut, hopper):
    """1280x720, with faces of about 220 pixels down to 55. Some touch or are dim or mirrored; one is truncated."""
    frame, both = Image.new("RGB", (1280, 720), (118, 112, 104)), make_heads(astronaut, hopper)
    frame.paste(Image.fromarray(hopper[60:400, 100:420]), (0, 380))
    for index in range(24):
        head = both[index % 2].reduce(1 if index < 15 else 2).point(lambda value, n=index: value * (4 - n % 3) // 4)
        head = head.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if index % 4 > 1 else head
        position = (
            (index % 8 * 166 + 10, index // 8 * 185) if index < 15 else (340 + (index - 15) * 70, 480 + index % 3 * 40)
        )
        frame.paste(head, position)
    return np.array(frame)


def make_nested_faces(hopper):
    """A close-up with a small face on its cheek."""
    frame = np.array(hopper[60:420, 82:442]).repeat(2, 0).repeat(2, 1)
    frame[300:420, 200:300] = Image.fromarray(hopper[50:410, 112:412]).reduce(3)
    return frame


def make_degraded_scene(rng, portraits, background):
    """A 640x480 image with four small, rotated, blurred, dim or occluded faces, and their (4, 4) boxes."""
    image, face_boxes = Image.fromarray(background).convert("RGB").resize((640, 480)), []
    for column, row in np.ndindex(2, 2):
        pixels, box = portraits[rng.integers(len(portraits))]
        center, size = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
        head = Image.fromarray(pixels).rotate(rng.uniform(-45, 45), Image.Resampling.BILINEAR, center=tuple(center))
        head = head.crop((*center - 0.8 * size[1], *center + 0.8 * size[1]))
        length = int(rng.integers(60, 150))
        head = np.array(head.resize((length, length)).filter(ImageFilter.GaussianBlur(rng.uniform(0, 2))))
        if rng.random() < 0.5:
            head[length * 6 // 10 :] = rng.integers(0, 256, 3)
        head = head * rng.uniform(0.3, 1) + rng.normal(0, 4, head.shape)
        corner = np.array([320 * column, 240 * row]) + rng.integers(0, (320 - length, 240 - length))
        image.paste(Image.fromarray(head.clip(0, 255).astype(np.uint8)), tuple(corner.tolist()))
        half_size = size * length / (1.6 * size[1]) / 2
        face_boxes.append([*corner + length / 2 - half_size, *corner + length / 2 + half_size])
    return np.array(image), np.array(face_boxes)
