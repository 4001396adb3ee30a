"""Darknet's [reorg] layer."""

from detectd_runtime.operators.arithmetic import Array


def reorg(features: Array, *, stride: int = 2) -> tuple[Array]:
    """Turn [N,C,H,W] into [N, C * stride^2, H / stride, W / stride], in Darknet's order.

    That is not space-to-depth of the input. Darknet reads each image's memory as if it were
    [C / stride^2, H * stride, W * stride], takes that to depth, and relabels the result.
    """
    batch, channels, rows, columns = features.shape
    read = features.reshape(batch, channels // stride**2, rows, stride, columns, stride)
    moved = read.transpose(0, 3, 5, 1, 2, 4)
    return (moved.reshape(batch, channels * stride**2, rows // stride, columns // stride),)
