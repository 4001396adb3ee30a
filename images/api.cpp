// What detectd_runtime calls. A function that can fail returns null, or its error's message.
#include <string>

#include "batch_loop.h"

#define DETECTD_EXPORT extern "C" __attribute__((visibility("default")))

using namespace detectd::images;

static_assert(sizeof(Source) == 64, "tests.runtime.loader.SOURCE has the same layout");
static_assert(sizeof(Surface) == 64, "detectd_runtime.gpu.nvdec.SURFACE has the same layout");

template <typename Work>
static const char* attempt(Work work) {
  thread_local std::string message;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

DETECTD_EXPORT int detectd_has_jpeg_engines() { return JpegEngines::open() != nullptr; }

DETECTD_EXPORT const char* detectd_loop_open(const Model* model, Decoder decoder, size_t threads,
                                             Finish finish, BatchLoop** loop) {
  return attempt([&] { *loop = new BatchLoop(*model, decoder, threads, finish); });
}

DETECTD_EXPORT const char* detectd_loop_close(BatchLoop* loop) {
  return attempt([&] { delete loop; });
}

DETECTD_EXPORT const char* detectd_loop_warm_up(BatchLoop* loop, const Call* calls, size_t count) {
  return attempt([&] { loop->warmUp({calls, count}); });
}

DETECTD_EXPORT const char* detectd_loop_submit(BatchLoop* loop, const Call* calls, size_t count,
                                               uint64_t ticket) {
  return attempt([&] { loop->submit({calls, count}, ticket); });
}

// A loader alone, through which tests and benchmarks reach the decoders with no engine.

DETECTD_EXPORT const char* detectd_loader_open(Decoder decoder, Loader** loader) {
  return attempt([&] { *loader = new Loader(decoder); });
}

DETECTD_EXPORT const char* detectd_loader_close(Loader* loader) {
  return attempt([&] { delete loader; });
}

DETECTD_EXPORT const char* detectd_loader_load(Loader* loader, const Source* sources, int count,
                                               int32_t* statuses, int* taken) {
  return attempt([&] { *taken = loader->load(sources, count, statuses); });
}

DETECTD_EXPORT const char* detectd_loader_draw(Loader* loader, const Canvas* canvas,
                                               cudaStream_t stream) {
  return attempt([&] { loader->draw(*canvas, stream); });
}
