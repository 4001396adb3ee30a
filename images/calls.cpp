#include "calls.h"

#include <algorithm>

namespace detectd::images {
namespace {

constexpr int32_t kLongestSide = 65535;  // JPEG's own limit.

// How a table's row starts. Its options follow.
struct RowHead {
  int32_t offset, length, form;
  View view;
};

bool isInside(int64_t start, int64_t length, int64_t limit) {
  return start >= 0 && length > 0 && start + length <= limit;
}

bool isInside(const Rect& rect, int32_t width, int32_t height) {
  return isInside(rect.x, rect.width, width) && isInside(rect.y, rect.height, height);
}

// The CPU runner has the same rule, in detectd_runtime.batch.
bool isValid(const RowHead& head, size_t available, const Canvas& canvas) {
  const auto& [width, height, orientation, crop, placement] = head.view;
  return isInside(head.offset, head.length, available) && orientation >= 1 && orientation <= 8 &&
         std::max(width, height) <= kLongestSide &&
         (orientation > 4 ? isInside(crop, height, width) : isInside(crop, width, height)) &&
         isInside(placement, canvas.width, canvas.height) &&
         (head.form == kJpeg || head.form == kFrame ||
          (head.form == kPixels && head.length == int64_t{3} * width * height));
}

bool fits(const Surface& surface, const View& view) {
  return surface.width == view.width && surface.height == view.height;
}

}  // namespace

void Batch::gather(const std::vector<Call>& calls, size_t size, const Canvas& canvas) {
  rowSize = size;
  table.clear();
  sources.clear();
  statuses.clear();
  for (const Call& call : calls) {
    table.insert(table.end(), call.table, call.table + call.rows * rowSize);
    for (size_t i = 0; i < call.rows; ++i) {
      RowHead head;
      std::memcpy(&head, row(sources.size()), sizeof head);
      Source& source = sources.emplace_back();
      if (!isValid(head, call.dataSize, canvas)) {
        statuses.push_back(kBadRow);
      } else if (head.form != kFrame) {
        source = {call.data + head.offset, head.length, Form{head.form}, head.view};
        statuses.push_back(kOk);
      } else if (call.surfaces && fits(call.surfaces[i], head.view)) {
        const auto* const surface = reinterpret_cast<const uint8_t*>(call.surfaces + i);
        source = {surface, sizeof(Surface), kFrame, head.view};
        statuses.push_back(kOk);
      } else {
        statuses.push_back(kSendPixels);
      }
    }
  }
}

void Replies::reset(size_t fields) {
  sections_.resize(kFirstField + fields);
  for (Section& section : sections_) {
    section.bytes.clear();
    section.starts.assign(1, 0);
  }
}

void Replies::add(size_t index, const void* part, size_t size) {
  Section& section = sections_[index];
  const auto* const first = static_cast<const uint8_t*>(part);
  section.bytes.insert(section.bytes.end(), first, first + size);
  section.starts.push_back(section.bytes.size());
}

void Replies::pack(const std::vector<Call>& calls) {
  bytes.clear();
  ends.clear();
  size_t row = 0;
  for (const Call& call : calls) {
    for (const Section& section : sections_) {
      const auto start = [&](size_t of) { return section.bytes.begin() + section.starts[of]; };
      bytes.insert(bytes.end(), start(row), start(row + call.rows));
    }
    ends.push_back(bytes.size());
    row += call.rows;
  }
}

}  // namespace detectd::images
