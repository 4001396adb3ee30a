"""From what a runner found to the detections of a reply.

They are plain dictionaries in the shape of `detectd.schema`, which would cost too much to build.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectd_gateway import masks, tiles
from detectd_gateway.options import Query
from detectd_runtime.geometry import Rect, to_image
from detectd_runtime.manifest import Manifest
from detectd_runtime.wire import Found

Json = dict[str, Any]


class View(NamedTuple):
    """What was found in one crop of the image."""

    crop: Rect
    placement: Rect
    found: Found

    def boxes(self) -> NDArray[np.float64]:
        return to_image(self.found.detections[:, :4], self.crop, self.placement)


def describe(manifest: Manifest, query: Query, views: Sequence[View]) -> list[Json]:
    """Return the detections of an image, from the view of all of it and those of its tiles."""
    if len(views) > 1:
        return _describe_tiled(manifest, query, views)
    crop, placement, found = views[0]
    detections = _detections(manifest, views[0].boxes(), found.detections)
    if query.masks != "none":
        shapes = masks.assemble(manifest, found.detections, found.masks, crop, placement, crop[2:])
        for detection, shape in zip(detections, shapes, strict=True):
            detection["mask"] = _encode(shape, query)
    return detections


def _describe_tiled(manifest: Manifest, query: Query, views: Sequence[View]) -> list[Json]:
    rows = np.concatenate([view.found.detections for view in views])
    boxes = np.concatenate([view.boxes() for view in views])
    view_of = np.repeat(np.arange(len(views)), [len(view.found.detections) for view in views])
    agnostic = manifest.defaults.agnostic if query.agnostic is None else query.agnostic
    objects = tiles.merge(
        [view.crop for view in views],
        view_of,
        boxes,
        rows[:, 4],
        np.zeros_like(rows[:, 5]) if agnostic else rows[:, 5],
        query.max_detections or manifest.max_detections,
    )
    extents = [(boxes[parts, :2].min(axis=0), boxes[parts, 2:].max(axis=0)) for _, parts in objects]
    best = rows[[each.best for each in objects]]
    detections = _detections(manifest, np.reshape(extents, (-1, 4)), best)
    if query.masks != "none":
        windows = [window for view in views for window in view.found.masks]
        size = views[0].crop[2:]
        for detection, (_, parts) in zip(detections, objects, strict=True):
            shapes = []
            for i in parts:
                crop, placement, _ = views[view_of[i]]
                shapes += masks.assemble(manifest, rows[[i]], [windows[i]], crop, placement, size)
            detection["mask"] = _encode(masks.unite(shapes), query)
    return detections


def _detections(
    manifest: Manifest, boxes: NDArray[np.float64], rows: NDArray[np.float32]
) -> list[Json]:
    labels = manifest.labels
    return [
        {
            "label": labels[int(class_id)],
            "class_id": int(class_id),
            "score": round(score * 1e6) / 1e6,
            "box": {"x1": x1, "y1": y1, "x2": x2, "y2": y2},
        }
        for (x1, y1, x2, y2), (score, class_id) in zip(
            (np.rint(boxes * 100) / 100).tolist(), rows[:, 4:].tolist(), strict=True
        )
    ]


def _encode(mask: masks.Mask, query: Query) -> Json:
    size = [mask.height, mask.width]
    if query.masks == "rle":
        return {"size": size, "counts": masks.to_rle(mask)}
    return {"size": size, "polygons": masks.to_polygons(mask)}
