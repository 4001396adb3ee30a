"""Run by a Python that has TensorRT-RTX, which needs no GPU to build a plan.

Its arguments are `preload` or `registry`, the plugin library, and ONNX files. The wheel's parser
aborts unless libtensorrt_rtx.so has been made a link to libtensorrt_rtx.so.1.
"""

import ctypes
import json
import sys
from pathlib import Path

import tensorrt_rtx as trt


class Logger(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.errors = []

    def log(self, severity, message):
        if int(severity) <= int(trt.ILogger.ERROR):
            self.errors.append(message)


def build(builder, logger, path):
    logger.errors.clear()
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(Path(path).read_bytes()):
        return {"errors": list(logger.errors)}
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.shape[0] == -1:
            profile.set_shape(
                tensor.name, *((size, *tuple(tensor.shape)[1:]) for size in (1, 3, 32))
            )
    config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    outputs = map(network.get_output, range(network.num_outputs))
    return {
        "errors": list(logger.errors),
        "bytes": plan.nbytes if plan else 0,
        "shapes": [list(tensor.shape) for tensor in outputs],
    }


if __name__ == "__main__":
    loader, library, *models = sys.argv[1:]
    logger = Logger()
    builder = trt.Builder(logger)
    if loader == "preload":
        ctypes.CDLL(library)
    elif not trt.get_plugin_registry().load_library(library):
        sys.exit(str(logger.errors))
    print(json.dumps([build(builder, logger, path) for path in models]))
