// Prints 1 for each file whose scan is whole and 0 for any other, walking it on the host.
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

#include "jpeg_scan.h"

using namespace detectd::images;

static bool isWhole(const std::vector<uint8_t>& file) {
  JpegHeader header;
  if (!readHeader(file.data(), file.size(), header)) return false;
  std::vector<uint32_t> words(file.size() / 4), ends(header.intervals());
  auto* codes = reinterpret_cast<uint8_t*>(words.data());
  if (!unstuff(file.data(), file.size(), header, codes, ends.data())) return false;
  std::vector<Step> lookup(kTables << kLookupBits);
  for (size_t i = 0; i < lookup.size(); ++i) lookup[i] = lookupEntry(header.code, i);
  uint32_t begin = 0, left = header.blocks;
  for (const uint32_t end : ends) {
    const Walk result = walk(header.code, lookup.data(), words.data(), {begin, 0, 0}, end, end);
    if (result.faulty || result.blocks != std::min(left, header.intervalBlocks)) return false;
    begin = end;
    left -= result.blocks;
  }
  return true;
}

int main(int count, char** paths) {
  for (int i = 1; i < count; ++i) {
    std::ifstream stream(paths[i], std::ios::binary);
    std::vector<uint8_t> file(std::istreambuf_iterator<char>(stream), {});
    file.shrink_to_fit();
    std::cout << isWhole(file);
  }
}
