"""Reads a JPEG's header, in a few microseconds, to learn whether it may stay compressed."""

import re
import struct

from detectd_gateway.errors import Malformed, TooLarge
from detectd_gateway.images.header import Header

MAGIC = b"\xff\xd8\xff"

_BASELINE, _HUFFMAN_TABLES, _SCAN, _EXIF, _ADOBE = 0xC0, 0xC4, 0xDA, 0xE1, 0xEE
_FRAMES = frozenset(range(0xC0, 0xD0)) - {_HUFFMAN_TABLES, 0xC8, 0xCC}
_ORIENTATION_TAG = 0x112
_END = b"\xff\xd9"

# Decoders skip stray bytes before a marker, so this does too. Both bounds keep the event loop free.
_SEGMENT = re.compile(rb".{0,1024}?\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_MAX_SEGMENTS = 4096
# A scan of a few bytes costs a pass over the whole image. A progressive photo has about ten.
_MAX_SCANS = 100

# Each component's sampling factors: grey, 4:4:4, 4:2:2, 4:4:0 and 4:2:0.
_HARDWARE_SAMPLING = {b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x12\x11\x11", b"\x22\x11\x11"}
_HARDWARE_MIN_SIDE, _HARDWARE_MAX_SIDE, _HARDWARE_MAX_PIXELS = 32, 16384, 64_000_000


def read_header(data: bytes) -> Header:
    """Walk the segments up to the first scan, and check that the file has an end."""
    frame, frame_kind, orientation = b"", 0, 0
    has_tables = has_stray_bytes = False
    is_ycbcr = True
    end = 2
    for _ in range(_MAX_SEGMENTS):
        segment = _SEGMENT.match(data, end)
        if segment is None:
            raise Malformed("the JPEG's header is truncated or damaged")
        marker, start = segment[1][0], segment.end()
        has_stray_bytes |= start != end + 4
        end = start + max(0, int.from_bytes(segment[2], "big") - 2)
        if marker == _SCAN:
            break
        if marker == _HUFFMAN_TABLES:
            has_tables = True
        elif marker in _FRAMES:
            if frame_kind:
                raise Malformed("the JPEG is damaged: it states its size twice")
            frame, frame_kind = data[start:end], marker
        elif marker == _EXIF and not orientation and data.startswith(b"Exif\0\0", start):
            orientation = _read_orientation(data[start + 6 : end])
        elif marker == _ADOBE and data.startswith(b"Adobe", start):
            is_ycbcr = data[start + 11 : start + 12] != b"\0"
    else:
        raise Malformed(f"the JPEG's header has more than {_MAX_SEGMENTS} segments")

    if data.rfind(_END, end) < 0:
        raise Malformed(f"the JPEG is truncated: its {len(data)} bytes hold no end marker")
    if len(frame) < 9:
        raise Malformed("the JPEG is damaged: it does not state its size")
    bits, height, width, components = struct.unpack_from(">BHHB", frame)
    if not width or not height:
        raise Malformed(f"the JPEG is damaged: it states a size of {width} x {height}")
    if bits != 8:
        raise Malformed(f"the JPEG has {bits} bits a sample, and only 8 are supported")
    suits_hardware = (
        frame_kind == _BASELINE
        and has_tables  # Motion JPEG frames leave them out.
        and not has_stray_bytes
        and data[start] == components  # One scan holds them all.
        and frame[7::3] in _HARDWARE_SAMPLING
        and (components == 1 or (is_ycbcr and frame[6::3] != b"RGB"))
        and _HARDWARE_MIN_SIDE <= width <= _HARDWARE_MAX_SIDE
        and _HARDWARE_MIN_SIDE <= height <= _HARDWARE_MAX_SIDE
        and width * height <= _HARDWARE_MAX_PIXELS
    )
    if suits_hardware:
        return Header(width, height, orientation or 1, "hardware")
    is_one_scan = frame_kind == _BASELINE and data[start] == components
    if not is_one_scan and data.count(bytes([0xFF, _SCAN]), end) >= _MAX_SCANS:
        raise TooLarge(f"the JPEG is over the limit of {_MAX_SCANS} scans")
    return Header(width, height, orientation or 1, "pillow" if components == 4 else "libjpeg")


def _read_orientation(exif: bytes) -> int:
    """Like viewers, take broken EXIF data to mean upright."""
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, directory)
        # Tags are sorted, and few come before this one.
        for entry in range(directory + 2, directory + 2 + 12 * min(count, 256), 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == _ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1
