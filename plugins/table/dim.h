// Sizes that are either numbers or, while an engine is being built, TensorRT's expressions.
#pragma once

#include <cstdint>
#include <ostream>
#include <vector>

#include "table/require.h"

namespace detectd {

enum class Arithmetic { Sum, Product, Quotient };

// Makes expressions. The TensorRT adapters supply one.
struct Algebra {
    virtual const void* constant(int64_t value) = 0;
    virtual const void* combine(Arithmetic operation, const void* left, const void* right) = 0;
    virtual ~Algebra() = default;
};

class Dim {
public:
    // A negative value is a size that is not known yet.
    Dim(int64_t value) : value_(value) {}
    Dim(const void* expression, Algebra& algebra) : expression_(expression), algebra_(&algebra) {}

    bool known() const { return value_ >= 0; }
    int64_t value() const { return value_; }
    const void* expression(Algebra& algebra) const {
        return expression_ ? expression_ : algebra.constant(value_);
    }

    // An unknown size passes these checks. They run again with numbers before every launch.
    bool is(const Dim& other) const { return !known() || !other.known() || value_ == other.value_; }
    bool at_least(int64_t bound) const { return !known() || value_ >= bound; }
    bool at_most(int64_t bound) const { return !known() || value_ <= bound; }
    bool multiple_of(int64_t factor) const { return !known() || value_ % factor == 0; }

    friend Dim operator+(const Dim& a, const Dim& b) {
        return a.known() && b.known() ? a.value_ + b.value_ : defer(Arithmetic::Sum, a, b);
    }
    friend Dim operator*(const Dim& a, const Dim& b) {
        if (!a.known() || !b.known()) return defer(Arithmetic::Product, a, b);
        require(b.value_ == 0 || a.value_ <= INT64_MAX / 2 / b.value_, "a size is too large");
        return a.value_ * b.value_;
    }
    // Rounds down.
    friend Dim operator/(const Dim& a, const Dim& b) {
        require(b.value_ != 0, "a size is divided by zero");
        return a.known() && b.known() ? a.value_ / b.value_ : defer(Arithmetic::Quotient, a, b);
    }
    friend std::ostream& operator<<(std::ostream& stream, const Dim& dim) {
        return dim.known() ? stream << dim.value_ : stream << '?';
    }

private:
    static Dim defer(Arithmetic operation, const Dim& a, const Dim& b) {
        Algebra* algebra = a.algebra_ ? a.algebra_ : b.algebra_;
        if (!algebra) return -1;
        return {algebra->combine(operation, a.expression(*algebra), b.expression(*algebra)),
                *algebra};
    }

    int64_t value_ = -1;
    const void* expression_ = nullptr;
    Algebra* algebra_ = nullptr;
};

using Shape = std::vector<Dim>;
using Shapes = std::vector<Shape>;

inline std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
    stream << '[';
    for (const Dim& dim : shape) stream << (&dim == shape.data() ? "" : ",") << dim;
    return stream << ']';
}

}  // namespace detectd
