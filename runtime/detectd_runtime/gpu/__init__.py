"""The GPU runner: nvJPEG, the resize kernel and a TensorRT engine."""
