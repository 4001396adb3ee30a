#include "table/operator.h"

namespace detectd {
namespace {

// Never destroyed: TensorRT may still use its plugins while the process exits.
std::map<std::string, Operator>& rows() {
    static auto* rows = new std::map<std::string, Operator>;
    return *rows;
}

}  // namespace

Row::Row(Operator row) {
    [[maybe_unused]] const Operator& stored = rows().emplace(row.name, row).first->second;
#ifdef DETECTD_TENSORRT
    register_plugin(stored);
#endif
}

const std::map<std::string, Operator>& table() { return rows(); }

}  // namespace detectd
