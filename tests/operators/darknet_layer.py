"""One layer run by OpenCV's Darknet reader."""

import cv2
import numpy as np


def run_layer(section, features):
    """Return the output of the cfg `section` for `features` [N,C,H,W], as the network's input."""
    _, channels, height, width = features.shape
    cfg = f"[net]\nwidth={width}\nheight={height}\nchannels={channels}\n\n{section}\n"
    net = cv2.dnn.readNetFromDarknet(np.frombuffer(cfg.encode(), np.uint8))
    net.setInput(features)
    return net.forward()


def run_head(section, head, stride):
    """Return corner boxes and scores in our order, from a [yolo] or [region] `section`.

    OpenCV's input is the head itself, so its boxes are scaled by `stride`, and a [yolo] section's
    anchors must be in cells.
    """
    batch, _, rows, columns = head.shape
    found = run_layer(f"{section}\nthresh=0\nnms_threshold=0", head)
    found = found.reshape(batch, rows * columns, -1, found.shape[-1]).transpose(0, 2, 1, 3)
    found = found.reshape(batch, -1, found.shape[-1])
    centres, sizes = np.split(found[..., :4] * ([columns * stride, rows * stride] * 2), 2, -1)
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1), found[..., 5:]
