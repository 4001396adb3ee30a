// detectd_plan and detectd_run.
#include <algorithm>

#include "detectd_plugins.h"
#include "table/node.h"

namespace detectd {
namespace {

Node node_of(const detectd_call& call) {
    const auto row = table().find(call.name);
    require(row != table().end(), "there is no such operator");
    NamedValues values;
    for (int index = 0; index < call.attribute_count; ++index) {
        const detectd_attribute& attribute = call.attributes[index];
        values[attribute.name].assign(attribute.values, attribute.values + attribute.count);
    }
    return {row->second, std::move(values)};
}

std::vector<Tensor> inputs_of(const detectd_call& call) {
    std::vector<Tensor> inputs;
    for (int index = 0; index < call.input_count; ++index) {
        const detectd_tensor& input = call.inputs[index];
        require(input.rank >= 0 && input.rank <= DETECTD_MAX_RANK, "an input has rank ",
                input.rank);
        inputs.push_back(
            {input.data, DataType(input.type), {input.shape, input.shape + input.rank}});
    }
    return inputs;
}

template <class Work>
const char* failure_of(const detectd_call& call, Work work) {
    thread_local std::string message;
    try {
        const Node node = node_of(call);
        Call planned = node.plan(inputs_of(call));
        work(node, planned);
        return nullptr;
    } catch (const std::exception& error) {
        message = text(call.name, ": ", error.what());
        return message.c_str();
    }
}

}  // namespace
}  // namespace detectd

using detectd::Call;
using detectd::Node;

const char* detectd_plan(detectd_call* call) {
    return detectd::failure_of(*call, [&](const Node& node, Call& planned) {
        call->output_count = 0;
        for (const detectd::Tensor& tensor : planned.outputs) {
            detectd_tensor& output = call->outputs[call->output_count++];
            output = {nullptr, int32_t(tensor.type), tensor.rank(), {}};
            std::copy(tensor.shape.begin(), tensor.shape.end(), output.shape);
        }
        call->workspace_bytes = node.workspace(planned);
    });
}

const char* detectd_run(const detectd_call* call, void* stream) {
    return detectd::failure_of(*call, [&](const Node& node, Call& planned) {
        for (size_t index = 0; index < planned.outputs.size(); ++index) {
            planned.outputs[index].data = call->outputs[index].data;
        }
        const size_t needed = node.workspace(planned);
        detectd::require(needed <= (call->workspace ? call->workspace_bytes : 0),
                         "the workspace must hold ", needed, " bytes");
        planned.workspace = call->workspace;
        planned.stream = static_cast<cudaStream_t>(stream);
        node.run(planned);
    });
}
