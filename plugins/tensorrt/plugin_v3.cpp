// Every row as an IPluginV3, for TensorRT 10 and later.
#include "tensorrt/translate.h"

#if NV_TENSORRT_MAJOR != 8

#include <algorithm>

namespace detectd {
namespace {

namespace trt = nvinfer1;

// Dynamic sizes stay -1, or with `largest` are the profile's maxima.
Descriptions descriptions_of(const trt::DynamicPluginTensorDesc* tensors, int count,
                             bool largest = false) {
    Descriptions descriptions;
    for (int index = 0; index < count; ++index) {
        descriptions.push_back(tensors[index].desc);
        if (largest) descriptions.back().dims = tensors[index].max;
    }
    return descriptions;
}

class Plugin final : public trt::IPluginV3,
                     public trt::IPluginV3OneCore,
                     public trt::IPluginV3OneBuild,
                     public trt::IPluginV3OneRuntime {
public:
    explicit Plugin(Node node, int input_count = 0)
        : node_(std::move(node)),
          fields_(node_.row(), node_.attributes().values()),
          input_count_(input_count) {}

    trt::IPluginCapability* getCapabilityInterface(
        trt::PluginCapabilityType type) noexcept override {
        using Type = trt::PluginCapabilityType;
        if (type == Type::kBUILD) return static_cast<trt::IPluginV3OneBuild*>(this);
        if (type == Type::kRUNTIME) return static_cast<trt::IPluginV3OneRuntime*>(this);
        return static_cast<trt::IPluginV3OneCore*>(this);
    }
    trt::IPluginV3* clone() noexcept override { return new Plugin(node_, input_count_); }
    trt::IPluginV3* attachToContext(trt::IPluginResourceContext*) noexcept override {
        return clone();
    }

    const char* getPluginName() const noexcept override { return node_.row().name; }
    const char* getPluginVersion() const noexcept override { return kPluginVersion; }
    const char* getPluginNamespace() const noexcept override { return ""; }
    int32_t getNbOutputs() const noexcept override { return node_.row().outputs.size(); }
    const trt::PluginFieldCollection* getFieldsToSerialize() noexcept override {
        return fields_.collection();
    }

    int32_t getOutputDataTypes(trt::DataType* outputs, int32_t output_count,
                               const trt::DataType* inputs,
                               int32_t input_count) const noexcept override {
        return status([&] {
            for (int index = 0; index < output_count; ++index) {
                outputs[index] = output_type(node_, index, inputs, input_count);
            }
        });
    }

    int32_t getOutputShapes(const trt::DimsExprs* inputs, int32_t input_count,
                            const trt::DimsExprs*, int32_t, trt::DimsExprs* outputs, int32_t,
                            trt::IExprBuilder& builder) noexcept override {
        return status([&] {
            const auto shapes = output_shapes(node_, inputs, input_count, builder);
            std::copy(shapes.begin(), shapes.end(), outputs);
        });
    }

    bool supportsFormatCombination(int32_t position, const trt::DynamicPluginTensorDesc* tensors,
                                   int32_t input_count, int32_t) noexcept override {
        bool supported = false;
        status([&] {
            supported = supports(node_, descriptions_of(tensors, position + 1), input_count);
        });
        return supported;
    }

    int32_t configurePlugin(const trt::DynamicPluginTensorDesc* inputs, int32_t input_count,
                            const trt::DynamicPluginTensorDesc*, int32_t) noexcept override {
        input_count_ = input_count;
        return status([&] { check_shapes(node_, descriptions_of(inputs, input_count)); });
    }

    size_t getWorkspaceSize(const trt::DynamicPluginTensorDesc* inputs, int32_t input_count,
                            const trt::DynamicPluginTensorDesc*, int32_t) const noexcept override {
        size_t bytes = 0;
        status([&] {
            bytes = node_.workspace(plan(node_, descriptions_of(inputs, input_count, true)));
        });
        return bytes;
    }

    // Always called before a context's first enqueue, which is not told the number of inputs.
    int32_t onShapeChange(const trt::PluginTensorDesc* inputs, int32_t input_count,
                          const trt::PluginTensorDesc*, int32_t) noexcept override {
        input_count_ = input_count;
        return status([&] { check_shapes(node_, {inputs, inputs + input_count}); });
    }

    int32_t enqueue(const trt::PluginTensorDesc* descriptions, const trt::PluginTensorDesc*,
                    const void* const* inputs, void* const* outputs, void* workspace,
                    cudaStream_t stream) noexcept override {
        return status([&] {
            detectd::enqueue(node_, {descriptions, descriptions + input_count_}, inputs, outputs,
                             workspace, stream);
        });
    }

private:
    template <class Work>
    int32_t status(Work work) const {
        return succeeds(node_.row(), work) ? 0 : -1;
    }

    const Node node_;
    const Fields fields_;
    int input_count_;
};

class Creator final : public trt::IPluginCreatorV3One {
public:
    explicit Creator(const Operator& row) : row_(row), fields_(row) {}

    const char* getPluginName() const noexcept override { return row_.name; }
    const char* getPluginVersion() const noexcept override { return kPluginVersion; }
    const char* getPluginNamespace() const noexcept override { return ""; }
    const trt::PluginFieldCollection* getFieldNames() noexcept override {
        return fields_.collection();
    }

    trt::IPluginV3* createPlugin(const char*, const trt::PluginFieldCollection* fields,
                                 trt::TensorRTPhase) noexcept override {
        Plugin* plugin = nullptr;
        succeeds(row_, [&] { plugin = new Plugin({row_, values_of(fields)}); });
        return plugin;
    }

private:
    const Operator& row_;
    const Fields fields_;
};

std::vector<trt::IPluginCreatorInterface*>& creators() {
    static auto* creators = new std::vector<trt::IPluginCreatorInterface*>;
    return *creators;
}

}  // namespace

void register_plugin(const Operator& row) {
    getPluginRegistry()->registerCreator(*creators().emplace_back(new Creator(row)), "");
}

}  // namespace detectd

// What IPluginRegistry::loadLibrary looks for.

extern "C" nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
    // The caller is about to register them, and refuses any that loading has registered already.
    for (auto* creator : detectd::creators()) getPluginRegistry()->deregisterCreator(*creator);
    count = detectd::creators().size();
    return detectd::creators().data();
}

// Errors go to getLogger(), which also works when the library is merely preloaded.
extern "C" void setLoggerFinder(nvinfer1::ILoggerFinder*) {}

#endif
