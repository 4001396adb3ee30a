// Reads the calls of a batch, and writes their replies. detectd_runtime.wire defines both formats.
#pragma once

#include <vector>

#include "resize.h"

namespace detectd::images {

enum Form : int32_t { kPixels, kJpeg, kFrame };

// One request to Triton: the bytes of its images, and a table with a row for each.
struct Call {
  const uint8_t* data;
  size_t dataSize;
  const uint8_t* table;
  size_t rows;
  const Surface*
      surfaces;  // One for each row, or null if the runner has none of the call's frames.
};

struct Source {
  const uint8_t* bytes;  // Those of a frame are its Surface.
  int32_t length;
  Form form;
  View view;
};

// The rows of several calls, as one table.
struct Batch {
  // Any client of Triton can write a table, so a row that points outside its data, its image or the
  // network's input gets kBadRow.
  void gather(const std::vector<Call>& calls, size_t rowSize, const Canvas& canvas);

  size_t size() const { return sources.size(); }
  const uint8_t* row(size_t index) const { return table.data() + index * rowSize; }

  size_t rowSize;
  std::vector<uint8_t> table;
  std::vector<Source> sources;
  std::vector<int32_t> statuses;
};

// What was found in a batch's rows. Each section holds one part of a reply for row after row: the
// statuses and counts, then the detections, then each field.
class Replies {
 public:
  static constexpr size_t kSummary = 0, kDetections = 1, kFirstField = 2;

  void reset(size_t fields);

  // Adds the next row's part of a section.
  void add(size_t section, const void* bytes, size_t size);

  // Lays out the calls' replies one after another in `bytes`, and where each ends in `ends`.
  void pack(const std::vector<Call>& calls);

  std::vector<uint8_t> bytes;
  std::vector<size_t> ends;

 private:
  struct Section {
    std::vector<uint8_t> bytes;
    std::vector<size_t> starts;  // Of each row, and of the one to come.
  };

  std::vector<Section> sections_;
};

}  // namespace detectd::images
