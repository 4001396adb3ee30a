"""A detector small enough to build an engine from in seconds."""

import numpy as np

from detectd_models.graph import FLOAT, Graph
from detectd_models.normalisation import Normalisation
from detectd_models.repository import Repository
from detectd_runtime.fields import Keypoints
from detectd_runtime.manifest import Manifest, MaskPlanes

CLASSES, COEFFICIENTS = 40, 8


def toy(gain=1.0, side=64, masks=False, points=False, width=16, leak=0.0, **fields):
    """Return a graph and manifest. `gain` scales a hidden layer, and the next one undoes it."""
    planes = MaskPlanes(frame="input", width=side // 8, height=side // 8) if masks else None
    if points:
        fields["fields"] = [Keypoints(names=("a", "b"), scores=True)]
    labels = tuple(map(str, range(CLASSES)))
    fields = {"max_detections": 20, "precision": "fp32", "masks": planes} | fields
    manifest = Manifest(
        family="toy", labels=labels, width=side, height=side, resize="letterbox", **fields
    )
    graph, random, cells = Graph(manifest), np.random.default_rng(0), (side // 8) ** 2

    def head(channels, scale=1.0):
        weights = random.normal(0, scale / gain * 4 / width**0.5, (channels, width, 1, 1))
        return graph.op("Conv", hidden, weights)

    def rows(tensor):
        return graph.op("Transpose", graph.op("Reshape", tensor, [0, -1, cells]), perm=[0, 2, 1])

    image = graph.pixels(Normalisation(std=(1, 1, 1)))
    weights = random.normal(0, gain / 4000, (width, 3, 8, 8))
    hidden = graph.op("Relu", graph.op("Conv", image, weights, strides=[8, 8]))
    if width > 16:  # Work that tensor cores do far faster, so that TensorRT does choose FP16.
        weights = random.normal(0, 0.4 / width**0.5, (width, width, 3, 3))
        hidden = graph.op("Relu", graph.op("Conv", hidden, weights, pads=[1] * 4))
    if leak:  # As a miscompiled kernel does: right alone, and wrong in a batch.
        others = graph.op("Sub", graph.op("ReduceMean", hidden, axes=[0]), hidden)
        hidden = graph.op("Add", hidden, graph.op("Mul", others, leak))
    corners = graph.op("Mul", graph.op("Sigmoid", rows(head(4))), side / 2)
    boxes = graph.op("Add", corners, np.array([0, 0, side / 2, side / 2]))
    found = graph.nms(boxes, graph.op("Sigmoid", rows(head(CLASSES, 0.5))))
    if points:
        kept = graph.gather(rows(head(6)), found, 0, 6)
        return graph.finish(keypoints=graph.op("Reshape", kept, [0, 0, 2, 3])), manifest
    if not masks:
        return graph.finish(), manifest
    inputs = [rows(head(COEFFICIENTS)), head(COEFFICIENTS), found.boxes, found.indices]
    (logits,) = graph.custom(
        "PrototypeMasks",
        [*inputs, found.counts, "settings"],
        [(FLOAT, [manifest.max_detections, planes.height, planes.width])],
        input_width=side,
        input_height=side,
    )
    return graph.finish(logits), manifest


def stored(folder, **options):
    """Store a toy in a repository, and return its entry."""
    return Repository(folder / "models").add("toy", *toy(**options), fingerprint=str(options))
