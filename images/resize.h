// Fills the network's input from images of any sizes, in one launch.
#pragma once

#include "surface.h"

namespace detectd::images {

// Follows detectd_runtime.wire.
enum Status : int32_t { kOk, kSendPixels, kBadRow };

struct Rect {
  int32_t x, y, width, height;
};

// How a stored image is shown to the network: `crop` of it, once upright, fills `placement`.
struct View {
  int32_t width, height;
  int32_t orientation;  // As in EXIF.
  Rect crop, placement;
};

// With no `rgb`, `scan` or `surface`, or with a scan that was refused, the input is padding alone.
struct Picture {
  const uint8_t* rgb;  // Rows with no gap. If null, the pixels are the scan's samples.
  const Scan* scan;    // For a JPEG file.
  View view;
  const Surface* surface = nullptr;  // For a frame of a video.
};

// The network's input, [count, height, width, 3].
struct Canvas {
  uint8_t* pixels;
  int32_t width, height;
  uint8_t padding[3];
};

// Also sets the status of each picture whose scan was refused to kSendPixels.
void resize(const Picture* pictures, uint32_t count, Canvas canvas, int32_t* statuses,
            CUstream_st* stream);

}  // namespace detectd::images
