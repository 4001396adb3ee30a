# Built by ../plugins/CMakeLists.txt. It is a library of its own, so that the plugin library, which
# Triton preloads, does not need nvJPEG.
find_package(CUDAToolkit REQUIRED)
find_package(Threads REQUIRED)
find_path(NVJPEG_INCLUDE nvjpeg.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
find_library(NVJPEG_LIBRARY
  NAMES nvjpeg libnvjpeg.so.${CUDAToolkit_VERSION_MAJOR}
  HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT NVJPEG_INCLUDE OR NOT NVJPEG_LIBRARY)
  message(WARNING "nvJPEG was not found, so libdetectd_images.so, which the GPU runner needs, is "
                  "left out. Install the CUDA toolkit's nvJPEG, or add it to CMAKE_PREFIX_PATH.")
  return()
endif()

add_library(detectd_images SHARED
  api.cpp batch_loop.cpp calls.cpp decode_blocks.cu find_blocks.cu gather_masks.cu jpeg_file.cpp
  loader.cpp resize.cu worker.cpp)
target_include_directories(detectd_images PRIVATE ${NVJPEG_INCLUDE})
target_link_libraries(detectd_images PRIVATE CUDA::cudart_static Threads::Threads ${NVJPEG_LIBRARY})
set_target_properties(detectd_images PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden)
install(TARGETS detectd_images DESTINATION .)
