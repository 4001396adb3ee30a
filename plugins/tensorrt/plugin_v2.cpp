// Every row as an IPluginV2DynamicExt, for TensorRT 8.6.
#include "tensorrt/translate.h"

#if NV_TENSORRT_MAJOR == 8

#include <cstring>

namespace detectd {
namespace {

namespace trt = nvinfer1;

// For each attribute, in the order declared: the number of values, then the values.
Values flatten(const Node& node) {
    Values flat;
    for (const Attribute& attribute : node.row().attributes) {
        const Values& values = node.attributes().values().at(attribute.name);
        flat.push_back(values.size());
        flat.insert(flat.end(), values.begin(), values.end());
    }
    return flat;
}

// Attributes that a later version adds at the end of a row take their defaults.
NamedValues unflatten(const Operator& row, const Values& flat) {
    NamedValues values;
    auto next = flat.begin();
    for (const Attribute& attribute : row.attributes) {
        if (next == flat.end()) break;
        const double count = *next++;
        require(count >= 0 && count <= flat.end() - next, "the engine is damaged");
        values[attribute.name].assign(next, next + size_t(count));
        next += size_t(count);
    }
    require(next == flat.end(), "the engine was built with a newer version of this library");
    return values;
}

class Plugin final : public trt::IPluginV2DynamicExt {
public:
    Plugin(Node node, std::string space, int input_count = 0)
        : node_(std::move(node)), namespace_(std::move(space)), input_count_(input_count) {}

    const char* getPluginType() const noexcept override { return node_.row().name; }
    const char* getPluginVersion() const noexcept override { return kPluginVersion; }
    const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
    void setPluginNamespace(const char* space) noexcept override { namespace_ = space; }
    int32_t getNbOutputs() const noexcept override { return node_.row().outputs.size(); }
    int32_t initialize() noexcept override { return 0; }
    void terminate() noexcept override {}
    void destroy() noexcept override { delete this; }
    Plugin* clone() const noexcept override { return new Plugin(node_, namespace_, input_count_); }

    // The number of inputs comes first, since enqueue is not told it.
    size_t getSerializationSize() const noexcept override {
        return sizeof(int64_t) + flatten(node_).size() * sizeof(double);
    }
    void serialize(void* buffer) const noexcept override {
        const Values flat = flatten(node_);
        std::memcpy(buffer, &input_count_, sizeof input_count_);
        std::memcpy(static_cast<int64_t*>(buffer) + 1, flat.data(), flat.size() * sizeof(double));
    }

    trt::DataType getOutputDataType(int32_t index, const trt::DataType* inputs,
                                    int32_t input_count) const noexcept override {
        trt::DataType type = trt::DataType::kFLOAT;
        attempt([&] { type = output_type(node_, index, inputs, input_count); });
        return type;
    }

    trt::DimsExprs getOutputDimensions(int32_t index, const trt::DimsExprs* inputs,
                                       int32_t input_count,
                                       trt::IExprBuilder& builder) noexcept override {
        input_count_ = input_count;
        trt::DimsExprs shape{};
        attempt([&] { shape = output_shapes(node_, inputs, input_count, builder).at(index); });
        return shape;
    }

    // The only call whose answer can stop a build, so it also refuses bad shapes.
    bool supportsFormatCombination(int32_t position, const trt::PluginTensorDesc* tensors,
                                   int32_t input_count, int32_t) noexcept override {
        bool supported = false;
        attempt([&] {
            if (position >= input_count) check_shapes(node_, {tensors, tensors + input_count});
            supported = supports(node_, {tensors, tensors + position + 1}, input_count);
        });
        return supported;
    }

    void configurePlugin(const trt::DynamicPluginTensorDesc*, int32_t input_count,
                         const trt::DynamicPluginTensorDesc*, int32_t) noexcept override {
        input_count_ = input_count;
    }

    size_t getWorkspaceSize(const trt::PluginTensorDesc* inputs, int32_t input_count,
                            const trt::PluginTensorDesc*, int32_t) const noexcept override {
        size_t bytes = 0;
        attempt([&] { bytes = node_.workspace(plan(node_, {inputs, inputs + input_count})); });
        return bytes;
    }

    int32_t enqueue(const trt::PluginTensorDesc* descriptions, const trt::PluginTensorDesc*,
                    const void* const* inputs, void* const* outputs, void* workspace,
                    cudaStream_t stream) noexcept override {
        return !attempt([&] {
            detectd::enqueue(node_, {descriptions, descriptions + input_count_}, inputs, outputs,
                             workspace, stream);
        });
    }

private:
    template <class Work>
    bool attempt(Work work) const {
        return succeeds(node_.row(), work);
    }

    Node node_;
    std::string namespace_;
    int64_t input_count_;
};

class Creator final : public trt::IPluginCreator {
public:
    explicit Creator(const Operator& row) : row_(row), fields_(row) {}

    const char* getPluginName() const noexcept override { return row_.name; }
    const char* getPluginVersion() const noexcept override { return kPluginVersion; }
    const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
    void setPluginNamespace(const char* space) noexcept override { namespace_ = space; }
    const trt::PluginFieldCollection* getFieldNames() noexcept override {
        return fields_.collection();
    }

    Plugin* createPlugin(const char*, const trt::PluginFieldCollection* fields) noexcept override {
        Plugin* plugin = nullptr;
        succeeds(row_, [&] { plugin = new Plugin({row_, values_of(fields)}, namespace_); });
        return plugin;
    }

    Plugin* deserializePlugin(const char*, const void* data, size_t bytes) noexcept override {
        Plugin* plugin = nullptr;
        succeeds(row_, [&] {
            int64_t input_count;
            require(bytes >= sizeof input_count, "the engine is damaged");
            Values flat((bytes - sizeof input_count) / sizeof(double));
            std::memcpy(&input_count, data, sizeof input_count);
            std::memcpy(flat.data(), static_cast<const int64_t*>(data) + 1,
                        flat.size() * sizeof(double));
            plugin = new Plugin({row_, unflatten(row_, flat)}, namespace_, input_count);
        });
        return plugin;
    }

private:
    const Operator& row_;
    const Fields fields_;
    std::string namespace_;
};

}  // namespace

void register_plugin(const Operator& row) {
    getPluginRegistry()->registerCreator(*new Creator(row), "");
}

}  // namespace detectd

#endif
