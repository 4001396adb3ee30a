"""Seeded inputs for the operators of SSD and R-CNN."""

import numpy as np

HOSTILE = [
    [np.nan, 0, 10, 10],
    [0, 0, np.inf, 10],
    [-np.inf, 0, np.inf, 10],
    [-3e38, -3e38, 3e38, 3e38],
    [-1e9, -1e9, 1e9, 1e9],
    [1e30, 1e30, 2e30, 2e30],
    [30, 30, 10, 10],
    [5, 5, 5, 5],
]


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def regions(seed, batch, count, width, height):
    """Boxes of every size from 8 pixels to the image's, some reaching over its edges."""
    random = np.random.default_rng(seed)
    centres = random.uniform(0, (width, height), (batch, count, 2))
    sides = np.exp(random.uniform(np.log(8), np.log(min(width, height)), (batch, count, 1)))
    sides = sides * random.uniform(0.6, 1.6, (batch, count, 2))
    return np.concatenate([centres - sides / 2, centres + sides / 2], 2).astype(np.float32)


def with_hostile(rois):
    rois[0, : len(HOSTILE)] = HOSTILE
    return rois


def regions_and_map(channels, unit=1):
    """Make the inputs of a pooling operator, whose regions are in this many pixels."""
    return lambda _, batch: [
        with_hostile(regions(0, batch, 30, 200, 160) / unit),
        counts(batch, 30),
        normal(1, batch, channels, 20, 25),
    ]


def counts(batch, most):
    """A full image, then an empty one, then part-filled ones."""
    return np.resize([most, 0, most // 2, most - 1, 1], (batch, 1)).astype(np.int32)


def placements(batch, width, height):
    sizes = [[0, 0, width, height], [0, 0, width // 2, height], [0, 0, width, height * 2 // 3]]
    return np.resize(sizes, (batch, 4)).astype(np.int32)


def distinct(seed, *shape):
    """Scores in 0..1 of which no two are equal, so that no oracle's order of ties matters."""
    size = np.prod(shape)
    ranks = np.random.default_rng(seed).permutation(size)
    return ((ranks + 0.5) / size).astype(np.float32).reshape(shape)


def priors(seed, count):
    variances = np.broadcast_to(np.float32([0.1, 0.15, 0.2, 0.25]), (1, count, 4))
    return np.stack([regions(seed, 1, count, 300, 300) / 300, variances], 1)


def by_image(pooled, count):
    """Return the filled slots of each image, having checked that the others are zero."""
    for slots, (filled,) in zip(pooled, count, strict=True):
        assert not slots[filled:].any()
    return np.concatenate([slots[:filled] for slots, (filled,) in zip(pooled, count, strict=True)])


def assert_attributes_of_parts(row, library, *parts):
    """An operator made of others has their attributes, which their own tests hold to the twins."""
    rows = [library.operators[name] for name in parts]
    expected = {item["name"]: item["default"] for part in rows for item in part["attributes"]}
    assert {item["name"]: item["default"] for item in row["attributes"]} == expected
