// Takes a batch of JPEG files, raw images and video frames to the network's input.
#pragma once

#include "calls.h"
#include "jpeg_engines.h"

namespace detectd::images {

// Follows detectd_runtime.gpu.batch_loop. With kEngines, the CUDA decoder takes what the engines
// cannot.
enum Decoder : int32_t { kNoDecoder, kCuda, kEngines };

class Loader {
 public:
  explicit Loader(Decoder decoder);

  Decoder decoder() const { return decoder_; }

  // Starts to decode as many of the sources as there is memory for, at least one, and returns how
  // many. `statuses` is page-locked, and rows that are not kOk in it are skipped. The work of the
  // last load, and of its draw, must have ended.
  int load(const Source* sources, int count, int32_t* statuses);

  // Makes `stream` wait until the work of the last load has ended.
  void finishIn(cudaStream_t stream);

  // Queues the resizing of what was loaded. The statuses are final once `stream` has run it.
  void draw(Canvas canvas, cudaStream_t stream);

 private:
  // One image of a batch. Consecutive rows that show the same bytes, as tiles do, share it.
  struct Image {
    int firstRow, rows;
    bool forEngines;
    JpegHeader header;
  };

  // The bytes taken so far of what is uploaded, and of the memory that only the GPU uses.
  struct Usage {
    size_t staged, working;
  };

  // Where an image's parts are on the GPU.
  struct Places {
    uint8_t* rgb;
    Scan scan;
  };

  std::vector<Image> plan(const Source* sources, int count, Usage usage);
  bool reserve(Usage usage);
  Places place(const Source& source, const Image& image, Usage& usage) const;
  void refuse(const Image& image);
  void decodeOnEngines(Files& files, const std::vector<const Image*>& images);

  // The place in the staging memory that is uploaded to `onDevice`.
  template <typename T>
  T* staged(const T* onDevice) const {
    const auto offset = reinterpret_cast<const uint8_t*>(onDevice) - uploaded_.data();
    return reinterpret_cast<T*>(staging_.data() + offset);
  }

  std::unique_ptr<JpegEngines> engines_;
  Decoder decoder_;
  PinnedArena staging_{size_t{1} << 23};
  DeviceArena uploaded_{size_t{1} << 23}, working_{size_t{1} << 26};
  // nvJPEG waits for its own small kernels, which should not queue behind an engine's.
  Stream kernelStream_ = makeUrgentStream(), enginesStream_ = makeUrgentStream();
  Event event_ = makeEvent();
  int32_t* statuses_ = nullptr;
  int rows_ = 0;
};

}  // namespace detectd::images
