// A video frame as NVDEC leaves it on the GPU, and the reading of its pixels as RGB.
//
// The arithmetic is that of FFmpeg's default conversion on x86, whose roundings are up to 4 levels
// from the standards' formulas. That much can change the box that wins a close suppression, and a
// video should give the same boxes wherever it is decoded.
#pragma once

#include "pixels.h"

namespace detectd::images {

// A plane of luma, and one of Cb and Cr in turn, with half the rows and columns. Samples of 10 bits
// fill the top of 16. detectd_runtime.gpu.nvdec fills this in.
struct Surface {
  const uint8_t *luma, *chroma;
  int32_t lumaPitch, chromaPitch;  // In bytes.
  int32_t width, height;
  int32_t bits;
  int32_t black;  // The luma of black, in 8 bits.
  // The colour matrix, in fixed point.
  int32_t lumaGain, redFromCr, greenFromCb, greenFromCr, blueFromCb;
};

// Four pixels share their chroma. The gains have 13 bits after the point.
struct EightBitPixels {
  Surface surface;

  DETECTD_DEVICE Rgb at(uint32_t x, uint32_t y) const {
    const uint8_t* const pair = surface.chroma + y / 2 * surface.chromaPitch + x / 2 * 2;
    const int cb = pair[0] - 128, cr = pair[1] - 128;
    const int luma = surface.luma[y * surface.lumaPitch + x] - surface.black;
    const auto channel = [&](int colour) {
      return clamp((luma * surface.lumaGain >> 13) + colour, 0, 255);
    };
    return {{channel(cr * surface.redFromCr >> 13),
             channel((cb * surface.greenFromCb >> 13) + (cr * surface.greenFromCr >> 13)),
             channel(cb * surface.blueFromCb >> 13)}};
  }
};

// Samples are rounded to 8 bits, chroma after a cubic has interpolated it between rows. The gains
// have 16 bits after the point, and the luma's applies to the chroma too.
struct TenBitPixels {
  Surface surface;

  DETECTD_DEVICE Rgb at(uint32_t x, uint32_t y) const {
    const int luma = (sample(surface.luma, surface.lumaPitch, x, y) + 2) >> 2;
    const int cb = chroma(x / 2 * 2, y), cr = chroma(x / 2 * 2 + 1, y);
    const auto part = [](int value, int gain) { return (value * gain >> 16) - (gain >> 9); };
    const auto channel = [&](int colour) {
      // FFmpeg looks this up in a table, which starts this many levels below its zero.
      const int below = surface.black ? 326 : 384;
      const int level = (below + luma + colour) * surface.lumaGain;
      return clamp(((level + (1 << 15)) >> 16) - 384 - surface.black, 0, 255);
    };
    return {{channel(part(cr, surface.redFromCr)),
             channel(part(cb, surface.greenFromCb) + part(cr, surface.greenFromCr)),
             channel(part(cb, surface.blueFromCb))}};
  }

  DETECTD_DEVICE int chroma(uint32_t column, int y) const {
    const auto row = [&](int away) {
      const int at = clamp(y / 2 + (y & 1 ? away : -away), 0, (surface.height - 1) / 2);
      return sample(surface.chroma, surface.chromaPitch, column, at);
    };
    const int sum = -346 * row(-1) + 3572 * row(0) + 985 * row(1) - 115 * row(2);
    return clamp((sum + (1 << 13)) >> 14, 0, 255);
  }

  static DETECTD_DEVICE int sample(const uint8_t* plane, size_t pitch, uint32_t x, uint32_t y) {
    return reinterpret_cast<const uint16_t*>(plane + y * pitch)[x] >> 6;
  }
};

// Calls `use` with the reader that suits a surface.
template <typename Use>
DETECTD_DEVICE void withPixels(const Surface& surface, Use use) {
  if (surface.bits == 8) return use(EightBitPixels{surface});
  use(TenBitPixels{surface});
}

}  // namespace detectd::images
