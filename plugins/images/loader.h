// Takes a batch of JPEG files and raw images from host memory to the network's input.
#pragma once

#include "decoder.h"
#include "resize.h"
#include "scan_check.h"

namespace detectd::images {

// These two follow detectd_runtime.wire.
enum Form : int32_t { kPixels, kJpeg };
enum Status : int32_t { kOk, kSendPixels };

struct Source {
  const uint8_t* bytes;
  int32_t length;
  Form form;
  View view;
  int32_t reserved;
};

class Loader {
 public:
  explicit Loader(bool hardware);

  bool decodesJpeg() const { return slots_[0].decoder && slots_[1].decoder; }

  // Queues as many of the sources as fit the memory budget, at least one, and returns how many.
  // `statuses` is page-locked; rows that are not kOk on entry are skipped, and the others are final
  // once `stream` has run. A call may begin once the work of the call before the last has ended.
  int load(const Source* sources, int count, int32_t* statuses, Canvas canvas, cudaStream_t stream);

 private:
  // Where one image goes. Consecutive rows that show the same bytes, as tiles do, share it.
  struct Placed {
    int firstRow, rows;
    JpegHeader header;
    size_t stagedAt, endsAt, decodedAt, stretchesAt;
  };

  struct Layout {
    std::vector<Placed> images;
    int rows = 0;
    uint32_t stretches = 0;
    size_t scansAt = 0, staged = 0, decoded = 0;
  };

  struct Slot {
    std::unique_ptr<Decoder> decoder;  // nvJPEG's state is busy until its files are decoded.
    PinnedArena staging{size_t{1} << 24};
    DeviceArena uploaded{size_t{1} << 24}, decoded{size_t{1} << 26};
  };

  Layout plan(const Source* sources, int count, int32_t* statuses) const;
  void decode(Decoder& decoder, Files& files, const Scan* scans);
  void join(const Stream& side, cudaStream_t stream);

  Stream uploadStream_ = makeStream(), decodeStream_ = makeStream();
  Event event_ = makeEvent();
  Slot slots_[2];
  int turn_ = 0;
};

}  // namespace detectd::images
