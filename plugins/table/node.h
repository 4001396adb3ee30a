// An operator with its attributes: all that an adapter needs to be a plugin.
#pragma once

#include "table/operator.h"

namespace detectd {

// Its methods throw std::exception, with a message for the user.
class Node {
public:
    Node(const Operator& row, NamedValues values)
        : row_(&row), attributes_(row.attributes, std::move(values)) {}

    const Operator& row() const { return *row_; }
    const Attributes& attributes() const { return attributes_; }

    // The port at a position that counts `input_count` inputs, then the outputs.
    const Port& port(size_t position, size_t input_count) const;
    // Whether the last of `types`, which follow those positions, suits its port and the others.
    bool accepts(const std::vector<DataType>& types, size_t input_count) const;
    DataType output_type(size_t index, const std::vector<DataType>& inputs) const;
    Shapes output_shapes(const Shapes& inputs) const;

    // Checks the inputs, and returns a call that lacks only its pointers and stream.
    Call plan(std::vector<Tensor> inputs) const;
    size_t workspace(const Call& call) const;
    void run(const Call& call) const;

private:
    void check_count(size_t input_count) const;

    const Operator* row_;
    Attributes attributes_;
};

}  // namespace detectd
