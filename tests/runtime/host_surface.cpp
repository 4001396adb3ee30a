// Runs the resize kernel on the host, on one video frame. Its input is a Request and then the two
// planes, and its output the network's input.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "resize.h"

using namespace detectd::images;

struct Request {
  Surface surface;
  int32_t width, height;
  View view;
};

static std::vector<uint8_t> take(size_t size) {
  std::vector<uint8_t> bytes(size);
  if (!std::fread(bytes.data(), size, 1, stdin)) std::abort();
  return bytes;
}

int main() {
  Request request;
  std::memcpy(&request, take(sizeof request).data(), sizeof request);
  Surface& surface = request.surface;
  const auto luma = take(surface.lumaPitch * surface.height);
  const auto chroma = take(surface.chromaPitch * divideUp(surface.height, 2));
  surface.luma = luma.data();
  surface.chroma = chroma.data();

  std::vector<uint8_t> pixels(size_t{3} * request.width * request.height);
  const Picture picture{nullptr, nullptr, request.view, &surface};
  int32_t status = kOk;
  resize(&picture, 1, {pixels.data(), request.width, request.height, {1, 2, 3}}, &status, nullptr);
  std::fwrite(pixels.data(), pixels.size(), 1, stdout);
  return status;
}
