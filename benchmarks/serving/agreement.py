"""Checks that two systems give the same detections, before either one is timed."""

from collections.abc import Sequence
from typing import Any

import httpx
import numpy as np
from pycocotools import mask as coco_mask

Detection = dict[str, Any]

# FP16 engines differ in their last digits, which tips a few boxes over a threshold or through NMS.
CONFIDENT, LEAST_SHARE = 0.3, 0.97


def collect(url: str, files: Sequence[bytes], **options: Any) -> list[list[Detection]]:
    with httpx.Client(timeout=30) as client:
        replies = [client.post(f"{url}/v1/detect", params=options, content=file) for file in files]
    return [reply.raise_for_status().json()["detections"] for reply in replies]


def share(first: list[list[Detection]], second: list[list[Detection]]) -> float:
    """Return the share of either side's confident detections that the other side has too."""
    found = [
        any(_same(detection, other) for other in others)
        for pair in zip(first, second, strict=True)
        for own, others in (pair, pair[::-1])
        for detection in own
        if detection["score"] > CONFIDENT
    ]
    agreed = sum(found) / len(found)
    if agreed < LEAST_SHARE:
        raise RuntimeError(f"the systems agree on only {sum(found)} of {len(found)} detections")
    return agreed


def _same(a: Detection, b: Detection) -> bool:
    if a["class_id"] != b["class_id"] or abs(a["score"] - b["score"]) > 0.02:
        return False
    if not np.allclose(*([*each["box"].values()] for each in (a, b)), atol=2, rtol=0.005):
        return False
    masks = [[each["mask"]] for each in (a, b) if each.get("mask")]
    return not masks or bool(coco_mask.iou(*masks, [0]) > 0.8)
