#include "table/attributes.h"

#include <cmath>
#include <iomanip>

#include "table/require.h"

namespace detectd {
namespace {

void check(const Attribute& attribute, const Values& values) {
    const char* name = attribute.name;
    require(attribute.list || values.size() == 1, name, " takes one value, not ", values.size());
    for (double value : values) {
        const auto digits = std::setprecision(attribute.whole ? 10 : 6);
        require(std::isfinite(value), name, " must be finite");
        require(!attribute.whole || value == std::floor(value), name, " must be whole, not ",
                value);
        require(value >= attribute.least, digits, name, " must be at least ", attribute.least,
                ", not ", value);
        require(value <= attribute.most, digits, name, " must be at most ", attribute.most,
                ", not ", value);
    }
}

}  // namespace

Attributes::Attributes(const std::vector<Attribute>& declared, NamedValues given) {
    for (const Attribute& attribute : declared) {
        auto found = given.extract(attribute.name);
        const bool present = found && !found.mapped().empty();
        require(present || attribute.fallback, "the attribute ", attribute.name, " is missing");
        if (present) check(attribute, found.mapped());
        values_[attribute.name] = present ? found.mapped() : *attribute.fallback;
    }
    if (!given.empty()) require(false, "there is no attribute ", given.begin()->first);
}

}  // namespace detectd
