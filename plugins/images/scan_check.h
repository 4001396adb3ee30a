// Proves that a JPEG's scan holds every block of its image.
//
// The hardware decoder stops where a scan runs out or breaks, reports success, and returns the
// rest of the picture from an internal surface that still holds an earlier image. That surface
// cannot be cleared from outside, so only files that pass this check may use the decoder's output.
#pragma once

#include <cuda_runtime_api.h>

#include "jpeg_scan.h"

namespace detectd::images {

// Restart intervals are walked by one thread each, which bounds how long they may be.
constexpr uint32_t kLongestIntervalBits = 8 << 17;

struct Scan {
  JpegHeader header;
  const uint32_t* words;  // What unstuff() wrote.
  const uint32_t* ends;
  int32_t* statuses;  // Of the rows that show this file.
  int rows;
};

// Sets the statuses of each scan that is not whole to `refusal`.
cudaError_t checkScans(const Scan* scans, int count, int32_t refusal, cudaStream_t stream);

}  // namespace detectd::images
