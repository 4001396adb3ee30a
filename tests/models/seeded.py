"""Darknet weights made from a seed, for the cfgs whose trained weights are not at hand.

    python -m tests.models.seeded CFG IMAGES FOLDER

Activations stay near 1, so FP16 holds them. Each head is then fitted to some photos so that they
give about as many candidates as a trained detector's do, with boxes the size of the anchors.
"""

import shutil
import struct
import sys
from pathlib import Path

import numpy as np

from detectd_models import sources
from detectd_models.importers.darknet import cfg
from detectd_models.options import ImportOptions
from tests.models import running


def write(source, folder, photos=(), *, size=None, candidates=60, seed=0):
    """Copy a cfg into `folder` with weights beside it, and return the copy."""
    folder.mkdir(parents=True, exist_ok=True)
    target = Path(shutil.copyfile(source, folder / source.name))
    sections = cfg.parse(source)
    if tree := sections[-1].values.get("tree"):
        for suffix in (".tree", ".names"):
            name = Path(tree).with_suffix(suffix).name
            shutil.copyfile(source.with_name(name), folder / name)
    arrays, heads = _draw(sections, np.random.default_rng(seed))
    _save(target, arrays)
    if len(photos):
        _fit(target, heads, photos, size, candidates)
        _save(target, arrays)
    return target


def _draw(sections, random):
    """Return the file's arrays in order, and the bias and kernel that feed each head."""
    arrays, heads, depths = [], [], []
    depth = sections[0].integer("channels", 3)
    for layer, following in zip(sections[1:], [*sections[2:], sections[0]], strict=True):
        if layer.kind == "convolutional":
            filters, size = layer.integer("filters", 1), layer.integer("size", 1)
            inputs = depth // layer.integer("groups", 1) * size * size
            gain = 0.3 if following.kind == "shortcut" else 1.3
            kernel = random.random((filters, inputs), np.float32) - 0.5
            kernel *= gain * (12 / inputs) ** 0.5
            arrays.append(random.normal(0, 0.1, filters).astype("f4"))
            if layer.flag("batch_normalize"):
                arrays += [
                    random.uniform(middle - 0.2, middle + 0.2, filters) for middle in (1, 0, 1)
                ]
            arrays.append(kernel)
            depth = filters
        elif layer.kind == "route":
            depth = sum(depths[i] for i in layer.integers("layers")) // layer.integer("groups", 1)
        elif layer.kind == "scale_channels":
            depth = depths[layer.integers("from")[0]]
        elif layer.kind == "reorg":
            depth *= layer.integer("stride", 1) ** 2
        elif layer.kind in ("yolo", "region"):
            heads.append(arrays[-2:])
        depths.append(depth)
    return arrays, heads


def _fit(path, heads, photos, size, candidates):
    model, manifest, _ = sources.load(str(path), ImportOptions(size=size))
    logistic = {
        node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "Sigmoid"
    }
    decoder = running.node(model, "DetectdYoloDecode", "DetectdRegion")
    names = [logistic.get(name, name) for name in decoder.input[: len(heads)]]
    outputs = running.tensors(model, names, running.feeds(manifest, photos))
    classes = len(manifest.labels)
    for (bias, kernel), output in zip(heads, outputs, strict=True):
        values = output.swapaxes(0, 1).reshape(len(bias) // (5 + classes), 5 + classes, -1)
        gain = np.array([1, 1, 0.3, 0.3, 3] + [2] * classes) / values.std(2)
        values = values * gain[..., None]
        shift = -values.mean(2)
        if decoder.op_type == "DetectdYoloDecode":
            shift[:, 5:] -= np.median((values + shift[..., None])[:, 5:].max(1))
        # Objectness passes one half for this head's share of the candidates.
        objectness = values[:, 4] + shift[:, 4:5]
        share = min(0.5, candidates * len(photos) / len(heads) / objectness.size)
        shift[:, 4] -= np.quantile(objectness, 1 - share)
        kernel *= gain.reshape(-1, 1)
        bias[:] = bias * gain.ravel() + shift.ravel()


def _save(path, arrays):
    with path.with_suffix(".weights").open("wb") as file:
        file.write(struct.pack("<3iq", 0, 2, 0, 0))
        for array in arrays:
            file.write(np.ascontiguousarray(array, "<f4"))


if __name__ == "__main__":
    source, images, folder = map(Path, sys.argv[1:])
    print(write(source, folder, [running.read(path) for path in sorted(images.iterdir())[:8]]))
