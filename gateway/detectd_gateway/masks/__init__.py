"""From a detection's mask window to the image's pixels, as COCO RLE or polygons."""

from detectd_gateway.masks.assembly import assemble
from detectd_gateway.masks.polygons import Polygon, to_polygons
from detectd_gateway.masks.runs import Mask, to_rle, unite

__all__ = ["Mask", "Polygon", "assemble", "to_polygons", "to_rle", "unite"]
