#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ferry/dtype.hpp"
#include "ferry/shape.hpp"
#include "platform/limits/format_bytes.hpp"

namespace ferry::core {

/// Formats whatever has a `to_string`.
struct ToStringFormatter : fmt::formatter<fmt::string_view> {
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(to_string(value), context);
  }
};

}  // namespace ferry::core

template <>
struct fmt::formatter<ferry::Shape> : ferry::core::ToStringFormatter {};
template <>
struct fmt::formatter<ferry::DType> : ferry::core::ToStringFormatter {};
