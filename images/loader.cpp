#include "loader.h"

#include <algorithm>
#include <cstring>

namespace detectd::images {
namespace {

// A batch ends before the image that would take it past this much memory.
constexpr size_t kBatchBudget = size_t{1} << 28;

// Appends `size` bytes to a region that has `used`, and returns where they start. While a batch is
// being planned, that may be past the region's end.
uint8_t* take(uint8_t* region, size_t& used, size_t size) {
  const uintptr_t at = reinterpret_cast<uintptr_t>(region) + used;
  used += (size + 255) / 256 * 256;
  return reinterpret_cast<uint8_t*>(at);
}

bool sameImage(const Source& a, const Source& b) {
  return a.bytes == b.bytes && a.length == b.length && a.form == b.form &&
         a.view.width == b.view.width && a.view.height == b.view.height;
}

bool readHeaderAsDeclared(const Source& source, JpegHeader& header) {
  return readHeader(source.bytes, source.length, header) && header.width == source.view.width &&
         header.height == source.view.height;
}

}  // namespace

Loader::Loader(Decoder decoder) : decoder_(decoder) {
  if (decoder == kEngines && !(engines_ = JpegEngines::open())) {
    throw std::runtime_error("nvJPEG could not open the JPEG engines");
  }
}

int Loader::load(const Source* sources, int count, int32_t* statuses) {
  statuses_ = statuses;
  // What is uploaded starts with a picture for each row, and then the scans.
  Usage usage{};
  take(nullptr, usage.staged, count * sizeof(Picture));
  const size_t scansAt = usage.staged;
  take(nullptr, usage.staged, count * sizeof(Scan));
  if (!reserve(usage)) check(cudaErrorMemoryAllocation);
  const std::vector<Image> images = plan(sources, count, usage);

  auto* const pictures = reinterpret_cast<Picture*>(staging_.data());
  auto* const onDevice = reinterpret_cast<Scan*>(uploaded_.data() + scansAt);
  Scans scans{staged(onDevice), onDevice, 0};
  Files files;
  std::vector<const Image*> forEngines;
  for (int row = 0; row < rows_; ++row) pictures[row] = {nullptr, nullptr, sources[row].view};
  for (const Image& image : images) {
    const Source& source = sources[image.firstRow];
    auto [rgb, scan] = place(source, image, usage);
    Scan* placed = nullptr;
    if (source.form != kJpeg) {
      std::memcpy(staged(rgb), source.bytes, source.length);
    } else {
      uint32_t* const ends = staged(scan.ends);
      const size_t length = unstuff(source.bytes, source.length, image.header,
                                    reinterpret_cast<uint8_t*>(staged(scan.words)), ends);
      if (length == 0) {
        refuse(image);
        continue;
      }
      scan.bits = ends[image.header.intervals() - 1];
      placed = onDevice + scans.count++;
      *staged(placed) = scan;
      if (image.forEngines) {
        files.add(source.bytes, length, rgb, source.view.width);
        forEngines.push_back(&image);
      }
    }
    for (int row = image.firstRow; row < image.firstRow + image.rows; ++row) {
      const View& view = sources[row].view;
      pictures[row] = source.form == kFrame
                          ? Picture{nullptr, nullptr, view, reinterpret_cast<Surface*>(rgb)}
                          : Picture{rgb, placed, view};
    }
  }
  if (std::any_of(sources, sources + rows_, [](const Source& s) { return s.form == kFrame; })) {
    // FFmpeg returns a frame while the default stream is still copying it out of the decoder.
    check(cudaEventRecord(event_.get(), cudaStreamLegacy));
    check(cudaStreamWaitEvent(kernelStream_.get(), event_.get()));
  }

  check(cudaMemcpyAsync(uploaded_.data(), staging_.data(), usage.staged, cudaMemcpyHostToDevice,
                        kernelStream_.get()));
  if (scans.count) {
    // The engines' files are walked too, while they decode: see jpeg_engines.h.
    findBlocks(scans, kernelStream_.get());
    decodeBlocks(scans, kernelStream_.get());
    check(cudaGetLastError());
  }
  if (!forEngines.empty()) decodeOnEngines(files, forEngines);
  return rows_;
}

void Loader::finishIn(cudaStream_t stream) {
  for (const Stream* side : {&kernelStream_, &enginesStream_}) {
    check(cudaEventRecord(event_.get(), side->get()));
    check(cudaStreamWaitEvent(stream, event_.get()));
  }
}

void Loader::draw(Canvas canvas, cudaStream_t stream) {
  finishIn(stream);
  resize(reinterpret_cast<Picture*>(uploaded_.data()), rows_, canvas, statuses_, stream);
  check(cudaGetLastError());
}

// Chooses the rows of this load and reserves their memory. An image for which there is none ends
// the batch, to be the first of the next one; if there is none for it alone, it is refused.
std::vector<Loader::Image> Loader::plan(const Source* sources, int count, Usage usage) {
  std::vector<Image> images;
  images.reserve(count);
  int& row = rows_;
  for (row = 0; row < count; ++row) {
    if (statuses_[row] != kOk) continue;
    const Source& source = sources[row];
    Image image{row, 1};
    while (row + image.rows < count && statuses_[row + image.rows] == kOk &&
           sameImage(source, sources[row + image.rows])) {
      ++image.rows;
    }
    bool taken = source.form != kJpeg ||
                 (decoder_ != kNoDecoder && readHeaderAsDeclared(source, image.header));
    if (taken) {
      image.forEngines = source.form == kJpeg && engines_ && JpegEngines::suit(image.header);
      Usage after = usage;
      place(source, image, after);
      taken = (images.empty() || after.staged + after.working <= kBatchBudget) && reserve(after);
      if (!taken && !images.empty()) break;
      if (taken) usage = after;
    }
    taken ? images.push_back(image) : refuse(image);
    row += image.rows - 1;
  }
  return images;
}

bool Loader::reserve(Usage usage) {
  return working_.reserve(usage.working) && uploaded_.reserve(usage.staged) &&
         staging_.reserve(usage.staged);
}

Loader::Places Loader::place(const Source& source, const Image& image, Usage& usage) const {
  const auto upload = [&](size_t size) { return take(uploaded_.data(), usage.staged, size); };
  const auto work = [&](size_t size) { return take(working_.data(), usage.working, size); };
  if (source.form != kJpeg) return {upload(source.length)};
  const size_t codes = codesSize(image.header, source.length);
  Scan scan{image.header};
  scan.words = reinterpret_cast<uint32_t*>(upload(codes));
  scan.ends = reinterpret_cast<uint32_t*>(upload(endsSize(image.header)));
  scan.bits = 8 * codes;
  scan.allocateWith(work, !image.forEngines);
  const size_t rgbSize = size_t{3} * source.view.width * source.view.height;
  return {image.forEngines ? work(rgbSize) : nullptr, scan};
}

void Loader::refuse(const Image& image) {
  std::fill_n(statuses_ + image.firstRow, image.rows, kSendPixels);
}

void Loader::decodeOnEngines(Files& files, const std::vector<const Image*>& images) {
  if (engines_->decode(files, 0, images.size(), enginesStream_.get())) return;
  // nvJPEG refuses a batch as a whole, so find which files it meant.
  for (size_t i = 0; i < images.size(); ++i) {
    check(cudaStreamSynchronize(enginesStream_.get()));
    if (!engines_->decode(files, i, 1, enginesStream_.get())) refuse(*images[i]);
  }
}

}  // namespace detectd::images
