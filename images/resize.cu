// The colours of a JPEG or a video frame are converted here, and only for the pixels that the
// resizing reads. A large photo is so never written out as RGB.
#include "resize.h"

#include <cmath>

namespace detectd::images {
namespace {

// The two neighbours in the stored image that one output column or row blends, and their weights.
struct alignas(16) Tap {
  int first, second;
  int firstWeight, secondWeight;
};

// One axis of the upright image, laid over the stored one.
struct Axis {
  int size;
  bool reversed;

  DETECTD_DEVICE int stored(int at) const { return reversed ? size - 1 - at : at; }
};

// The arithmetic is OpenCV's 11-bit fixed point, so that both runners see the same pixels.
DETECTD_DEVICE Tap findTap(int at, int outputs, int start, int inputs, Axis axis, bool horizontal) {
  const double scale = 1.0 / (static_cast<double>(outputs) / inputs);
  const float position = static_cast<float>((at + 0.5) * scale - 0.5);
  const int cell = static_cast<int>(floorf(position));
  const bool edge = horizontal && (cell < 0 || cell >= inputs - 1);
  const float fraction = edge ? 0.f : position - cell;
  return {axis.stored(start + clamp(cell, 0, inputs - 1)),
          axis.stored(start + clamp(cell + 1, 0, inputs - 1)),
          static_cast<int>(rintf((1.f - fraction) * 2048)),
          static_cast<int>(rintf(fraction * 2048))};
}

// `turned` means that the upright image's columns are the stored image's rows.
template <typename Pixels>
DETECTD_DEVICE Rgb blend(const Pixels& pixels, Tap column, Tap row, bool turned) {
  const Tap x = turned ? row : column, y = turned ? column : row;
  const Rgb first = pixels.at(x.first, y.first), across = pixels.at(x.second, y.first);
  const Rgb down = pixels.at(x.first, y.second), last = pixels.at(x.second, y.second);
  Rgb blended;
  DETECTD_UNROLL
  for (int c = 0; c < 3; ++c) {
    const int beside = turned ? down.channels[c] : across.channels[c];
    const int below = turned ? across.channels[c] : down.channels[c];
    const int upper = (first.channels[c] * column.firstWeight + beside * column.secondWeight) >> 4;
    const int lower = (below * column.firstWeight + last.channels[c] * column.secondWeight) >> 4;
    blended.channels[c] =
        ((row.firstWeight * upper >> 16) + (row.secondWeight * lower >> 16) + 2) >> 2;
  }
  return blended;
}

struct ResizeTile : Threads<256> {
  static constexpr int kColumns = 64, kRows = 16;

  Tap columns[kColumns], rows[kRows];

  DETECTD_DEVICE void run(Grid at, const Picture* pictures, Canvas canvas, int32_t* statuses) {
    const Picture& picture = pictures[at.z];
    const bool refused = picture.scan && picture.scan->refused;
    const bool shown = !refused && (picture.rgb || picture.scan || picture.surface);
    const Rect placement = shown ? picture.view.placement : Rect{};
    const int left = at.x * kColumns, top = at.y * kRows;
    each([&](int thread) {
      if (shown) findTaps(picture.view, left, top, thread);
      if (refused && left + top + thread == 0) statuses[at.z] = kSendPixels;
    });

    const bool turned = picture.view.orientation > 4;
    const auto draw = [&](int thread, const auto& pixels) {
      const int x = left + thread % kColumns;
      if (x >= canvas.width) return;
      const bool inside = x >= placement.x && x < placement.x + placement.width;
      DETECTD_UNROLL
      for (int pass = 0; pass < kRows; pass += kThreads / kColumns) {
        const int y = top + pass + thread / kColumns;
        if (y >= canvas.height) return;
        Rgb colour{{canvas.padding[0], canvas.padding[1], canvas.padding[2]}};
        if (inside && y >= placement.y && y < placement.y + placement.height) {
          colour = blend(pixels, columns[x - left], rows[y - top], turned);
        }
        uint8_t* out = canvas.pixels + 3 * ((size_t{at.z} * canvas.height + y) * canvas.width + x);
        for (int c = 0; c < 3; ++c) out[c] = colour.channels[c];
      }
    };
    each([&](int thread) {
      if (picture.surface) {
        withPixels(*picture.surface, [&](const auto& pixels) { draw(thread, pixels); });
      } else if (shown && !picture.rgb) {
        withPixels(*picture.scan, [&](const auto& pixels) { draw(thread, pixels); });
      } else {
        draw(thread, RgbPixels{picture.rgb, static_cast<uint32_t>(picture.view.width)});
      }
    });
  }

  DETECTD_DEVICE void findTaps(const View& view, int left, int top, int i) {
    const int turn = view.orientation;
    const Rect &crop = view.crop, &placement = view.placement;
    if (i < kColumns) {
      const Axis x{turn > 4 ? view.height : view.width,
                   turn == 2 || turn == 3 || turn == 6 || turn == 7};
      columns[i] = findTap(left + i - placement.x, placement.width, crop.x, crop.width, x, true);
    } else if (const int row = i - kColumns; row < kRows) {
      const Axis y{turn > 4 ? view.width : view.height,
                   turn == 3 || turn == 4 || turn == 7 || turn == 8};
      rows[row] = findTap(top + row - placement.y, placement.height, crop.y, crop.height, y, false);
    }
  }
};

}  // namespace

void resize(const Picture* pictures, uint32_t count, Canvas canvas, int32_t* statuses,
            CUstream_st* stream) {
  const Grid tiles{divideUp(canvas.width, ResizeTile::kColumns),
                   divideUp(canvas.height, ResizeTile::kRows), count};
  launch<ResizeTile>(tiles, stream, pictures, canvas, statuses);
}

}  // namespace detectd::images
