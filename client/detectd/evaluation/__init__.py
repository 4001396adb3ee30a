"""COCO average precision, measured through a running server."""


class EvaluationError(Exception):
    """The data set cannot be scored as it is."""
