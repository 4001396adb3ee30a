#include "scan_check.h"

namespace detectd::images {
namespace {

constexpr int kThreads = 1024;
constexpr uint32_t kShortestPieceBits = 256;
// A file whose codes do not fall into step within this many bits is left to the CPU.
constexpr uint32_t kPatienceBits = 8 << 16;

__device__ bool intervalsAreWhole(const Scan& scan, const ScanCode& code, const Step* lookup) {
  const JpegHeader& header = scan.header;
  bool whole = true;
  for (uint32_t i = threadIdx.x; whole && i < header.intervals(); i += kThreads) {
    const uint32_t begin = i ? scan.ends[i - 1] : 0, end = scan.ends[i];
    const uint32_t blocks = min(header.intervalBlocks, header.blocks - i * header.intervalBlocks);
    whole = end - begin <= kLongestIntervalBits;
    if (!whole) break;
    const Walk result = walk(code, lookup, scan.words, {begin, 0, 0}, end, end);
    whole = !result.faulty && result.blocks == blocks;
  }
  return __syncthreads_and(whole);
}

// Each thread walks one piece from a guessed start, then again from wherever the thread before it
// ended. Huffman codes fall into step by themselves, so after a few rounds nothing changes, and
// the pieces then join into the one walk that begins at the first bit.
__device__ bool streamIsWhole(const Scan& scan, const ScanCode& code, const Step* lookup) {
  __shared__ Cursor exits[kThreads];
  __shared__ uint32_t blocks;
  const uint32_t end = scan.ends[0];
  const uint32_t piece = max(kShortestPieceBits, (end + kThreads - 1) / kThreads);
  const uint32_t begin = threadIdx.x * piece, stop = min(end, begin + piece);
  const bool follows = threadIdx.x > 0 && begin < end;
  if (threadIdx.x == 0) blocks = 0;

  Cursor entry{begin, 0, 0};
  Walk result{};
  bool moved = begin < end;
  for (uint32_t round = 0; __syncthreads_or(moved); ++round) {
    if (round > 8 + kPatienceBits / piece) return false;
    if (moved) result = walk(code, lookup, scan.words, entry, stop, end);
    exits[threadIdx.x] = result.exit;
    __syncthreads();
    moved = follows && !(exits[threadIdx.x - 1] == entry);
    if (moved) entry = exits[threadIdx.x - 1];
  }
  atomicAdd(&blocks, result.blocks);
  const bool faulty = __syncthreads_or(result.faulty);
  return !faulty && blocks == scan.header.blocks;
}

__global__ void __launch_bounds__(kThreads) checkScan(const Scan* scans, int32_t refusal) {
  __shared__ ScanCode code;
  __shared__ Step lookup[kTables << kLookupBits];
  const Scan& scan = scans[blockIdx.x];
  for (unsigned i = threadIdx.x; i < sizeof code / 4; i += kThreads) {
    reinterpret_cast<uint32_t*>(&code)[i] = reinterpret_cast<const uint32_t*>(&scan.header.code)[i];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kTables << kLookupBits; i += kThreads) {
    lookup[i] = lookupEntry(code, i);
  }
  __syncthreads();
  const bool whole = scan.header.intervals() > 1 ? intervalsAreWhole(scan, code, lookup)
                                                 : streamIsWhole(scan, code, lookup);
  for (int row = threadIdx.x; !whole && row < scan.rows; row += kThreads) {
    scan.statuses[row] = refusal;
  }
}

}  // namespace

cudaError_t checkScans(const Scan* scans, int count, int32_t refusal, cudaStream_t stream) {
  checkScan<<<count, kThreads, 0, stream>>>(scans, refusal);
  return cudaGetLastError();
}

}  // namespace detectd::images
