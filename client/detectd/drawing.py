"""Boxes, masks and captions on a picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from detectd.masks import columns
from detectd.schema import Detection

MASK_OPACITY = 115


def colour(class_id: int) -> tuple[int, ...]:
    """The golden angle keeps neighbouring classes apart. The web page uses the same colours."""
    return ImageColor.getrgb(f"hsl({(150 + class_id * 137.5) % 360}, 85%, 62%)")


def annotate(picture: Image.Image, detections: Sequence[Detection]) -> None:
    """Draw on an RGB picture, the best detection on top."""
    for found in reversed(detections):
        if found.mask:
            left, pixels = columns(found.mask)
            if pixels.size:
                stencil = Image.fromarray(pixels * np.uint8(MASK_OPACITY))
                picture.paste(colour(found.class_id), (left, 0), stencil)

    line = max(2, round(max(picture.size) / 400))
    font = ImageFont.load_default(6 * line)
    pen = ImageDraw.Draw(picture)
    for found in reversed(detections):
        box, fill = found.box, colour(found.class_id)
        pen.rectangle((box.x1, box.y1, box.x2, box.y2), outline=fill, width=line)
        caption = f"{found.label} {found.score:.2f}"
        width, height = font.getlength(caption) + 2 * line, 8 * line
        x, y = max(0, min(box.x1, picture.width - width)), max(0, box.y1 - height)
        pen.rectangle((x, y, x + width, y + height), fill)
        pen.text((x + line, y), caption, "black", font)
