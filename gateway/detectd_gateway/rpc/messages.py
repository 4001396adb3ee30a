"""Between protobuf messages and the service's own values."""

from functools import lru_cache

from google.protobuf.message import DecodeError

from detectd.options import Options
from detectd.v1 import detector_pb2 as pb
from detectd_gateway.options import parse
from detectd_gateway.results import Json
from detectd_gateway.rpc.calls import Request

_MASKS = {pb.MASK_FORMAT_RLE: "rle", pb.MASK_FORMAT_POLYGON: "polygon"}
_MAX_CACHED = 4096
_ALWAYS = frozenset({"label", "class_id", "score", "box"})


def read_request(encoded: bytes) -> Request:
    """Raise nothing, since that would end a whole stream."""
    try:
        message = pb.DetectRequest.FromString(encoded)
    except DecodeError:
        return Request(None)
    time = message.time if message.HasField("time") else None
    rest = pb.DetectRequest(model=message.model, options=message.options, time=time)
    return Request(rest, message.image)


def to_query(options: pb.Options) -> Options:
    encoded = options.SerializeToString()
    return _parse_cached(encoded) if len(encoded) <= _MAX_CACHED else _parse(encoded)


def fill_response(response: pb.DetectResponse, result: Json) -> None:
    """Setting fields in place is much faster than building messages and copying them in."""
    response.model, response.version = result["model"], result["version"]
    response.image.width, response.image.height = result["image"].values()
    for each in result["detections"]:
        detection = response.detections.add()
        detection.label, detection.class_id = each["label"], each["class_id"]
        detection.score = each["score"]
        box = detection.box
        box.x1, box.y1, box.x2, box.y2 = each["box"].values()
        if len(each) > len(_ALWAYS):
            _fill_fields(detection, each)


def _parse(encoded: bytes) -> Options:
    options = pb.Options.FromString(encoded)
    values = {field.name: value for field, value in options.ListFields()}
    values.pop("track", None)  # It concerns the stream, not the image.
    if options.masks:
        values["masks"] = _MASKS.get(options.masks, options.masks)
    return parse(values)


_parse_cached = lru_cache(maxsize=256)(_parse)


def _fill_fields(message: pb.Detection, detection: Json) -> None:
    """A field's message mirrors its JSON, except that a mask's rings are flat lists."""
    for key in detection.keys() - _ALWAYS:
        if key == "mask":
            _fill_mask(message.mask, detection[key])
        elif key == "track_id":  # Merging would do, at three times the cost.
            message.track_id = detection[key]
        else:
            message.MergeFrom(pb.Detection(**{key: detection[key]}))


def _fill_mask(message: pb.Mask, mask: Json) -> None:
    message.size.extend(mask["size"])
    message.counts = mask.get("counts", "")
    for polygon in mask.get("polygons", ()):
        holes = [_ring(hole) for hole in polygon["holes"]]
        message.polygons.add(exterior=_ring(polygon["exterior"]), holes=holes)


def _ring(corners: list[list[int]]) -> pb.Ring:
    return pb.Ring(points=[value for corner in corners for value in corner])
