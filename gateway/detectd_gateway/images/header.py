"""What is known of an image before it is decoded."""

from typing import Literal, NamedTuple


class Header(NamedTuple):
    """The size as stored, and the fastest decoder that can be trusted with the file.

    Only Pillow knows the orientation of the files that it reads, so theirs is left at 1.
    """

    width: int
    height: int
    orientation: int = 1
    decoder: Literal["hardware", "libjpeg", "pillow"] = "pillow"

    @property
    def upright(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation > 4 else (self.width, self.height)
