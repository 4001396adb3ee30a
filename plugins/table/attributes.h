// The attributes that an operator declares, and the checked values of one node.
#pragma once

#include <cfloat>
#include <climits>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace detectd {

using Values = std::vector<double>;
using NamedValues = std::map<std::string, Values>;

struct Attribute {
    const char* name;
    const char* description;
    bool whole;
    bool list;
    double least;
    double most;
    std::optional<Values> fallback = {};

    Attribute within(double low, double high) const {
        return {name, description, whole, list, low, high, fallback};
    }
    Attribute at_least(double low) const { return within(low, most); }
    // Makes the attribute optional. With no values, a list defaults to being empty.
    template <class... Numbers>
    Attribute otherwise(Numbers... values) const {
        return {name, description, whole, list, least, most, Values{double(values)...}};
    }
};

inline Attribute integer(const char* name, const char* description) {
    return {name, description, true, false, INT_MIN, INT_MAX};
}
inline Attribute integers(const char* name, const char* description) {
    return {name, description, true, true, INT_MIN, INT_MAX};
}
inline Attribute real(const char* name, const char* description) {
    return {name, description, false, false, -FLT_MAX, FLT_MAX};
}
inline Attribute reals(const char* name, const char* description) {
    return {name, description, false, true, -FLT_MAX, FLT_MAX};
}
inline Attribute flag(const char* name, const char* description, bool fallback = false) {
    return integer(name, description).within(0, 1).otherwise(fallback);
}

class Attributes {
public:
    // Fills in defaults. Throws if a value is missing, unknown or out of range.
    Attributes(const std::vector<Attribute>& declared, NamedValues given);

    int integer(const char* name) const { return int(values_.at(name).at(0)); }
    bool flag(const char* name) const { return integer(name) != 0; }
    float real(const char* name) const { return float(values_.at(name).at(0)); }
    std::vector<int> integers(const char* name) const { return list<int>(name); }
    std::vector<float> reals(const char* name) const { return list<float>(name); }
    const NamedValues& values() const { return values_; }

private:
    template <class T>
    std::vector<T> list(const char* name) const {
        const Values& values = values_.at(name);
        return std::vector<T>(values.begin(), values.end());
    }

    NamedValues values_;
};

}  // namespace detectd
