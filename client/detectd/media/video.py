"""Reading and writing video, with OpenCV."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image


class Reader:
    """Every `step`-th frame of a file, as a JPEG, which a GPU can decode."""

    def __init__(self, path: Path, step: int) -> None:
        path.open("rb").close()  # OpenCV does not say why it cannot open a file.
        # An absolute path cannot be taken for one of FFmpeg's protocols.
        self._capture, self._step = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG), step
        self.rate = (self._capture.get(cv2.CAP_PROP_FPS) or 25) / step
        # Some containers only estimate this.
        self.declared = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        self.decoded = 0

    def __iter__(self) -> Iterator[tuple[int, float, bytes]]:
        """Yield each frame's number, its time in seconds and its file."""
        while self._capture.grab():
            number, self.decoded = self.decoded, self.decoded + 1
            if number % self._step == 0:
                seconds = round(self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3)
                retrieved, pixels = self._capture.retrieve()
                if not retrieved:
                    raise OSError(f"frame {number} cannot be decoded")
                yield number, seconds, cv2.imencode(".jpg", pixels)[1].tobytes()
        if not self.decoded:
            raise OSError("not a video that can be decoded")

    def close(self) -> None:
        self._capture.release()


class Writer:
    """An MP4 file, of the size of its first frame."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path, self._rate = path, rate
        self._writer = cv2.VideoWriter()

    def write(self, picture: Image.Image) -> None:
        if not self._writer.isOpened():
            name, codec = str(self._path.absolute()), cv2.VideoWriter.fourcc(*"mp4v")
            if not self._writer.open(name, cv2.CAP_FFMPEG, codec, self._rate, picture.size):
                raise OSError(f"cannot write {self._path}")
        self._writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._writer.release()
