// Between TensorRT's types and the table's, for both generations of plugin.
#pragma once

#include <NvInferRuntime.h>

#include "table/node.h"

namespace detectd {

constexpr const char* kPluginVersion = "1";

// Sends an error to TensorRT's logger.
void report(const Operator& row, const char* message) noexcept;

// TensorRT's calls must not throw. Returns whether `work` succeeded, and reports it if not.
template <class Work>
bool succeeds(const Operator& row, Work work) noexcept {
    try {
        work();
        return true;
    } catch (const std::exception& error) {
        report(row, error.what());
        return false;
    }
}

// Attributes as plugin fields: a row's declarations, or a node's values.
class Fields {
public:
    explicit Fields(const Operator& row, const NamedValues& values = {});
    Fields(const Fields&) = delete;

    const nvinfer1::PluginFieldCollection* collection() const { return &collection_; }

private:
    std::vector<std::vector<int32_t>> integers_;
    std::vector<std::vector<float>> reals_;
    std::vector<nvinfer1::PluginField> fields_;
    nvinfer1::PluginFieldCollection collection_;
};

NamedValues values_of(const nvinfer1::PluginFieldCollection* fields);

nvinfer1::DataType output_type(const Node& node, int index, const nvinfer1::DataType* inputs,
                               int input_count);

std::vector<nvinfer1::DimsExprs> output_shapes(const Node& node, const nvinfer1::DimsExprs* inputs,
                                               int input_count, nvinfer1::IExprBuilder& builder);

using Descriptions = std::vector<nvinfer1::PluginTensorDesc>;

// Throws if the operator refuses these inputs, whose dynamic sizes are -1.
void check_shapes(const Node& node, const Descriptions& inputs);

// Whether the last of `tensors`, which are the inputs and then the outputs, has a usable format.
bool supports(const Node& node, const Descriptions& tensors, int input_count);

Call plan(const Node& node, const Descriptions& inputs);

void enqueue(const Node& node, const Descriptions& descriptions, const void* const* inputs,
             void* const* outputs, void* workspace, cudaStream_t stream);

}  // namespace detectd
