// Refusals. They are exceptions inside the library, and messages at its edges.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace detectd {

template <class... Parts>
std::string text(const Parts&... parts) {
    std::ostringstream stream;
    (stream << ... << parts);
    return stream.str();
}

template <class... Parts>
void require(bool condition, const Parts&... message) {
    if (!condition) throw std::invalid_argument(text(message...));
}

}  // namespace detectd
