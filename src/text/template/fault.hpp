#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>

#include "ferry/error.hpp"

namespace ferry::text::jinja {

/// What is wrong with a template. Its file, and its line if that is 0, are added further up.
class Fault : public Error {
 public:
  explicit Fault(const std::string& message, int at = 0) : Error(message), line(at) {}
  int line;
};

/// The template's own call of `raise_exception`.
class Raised : public Error {
 public:
  using Error::Error;
};

/// `what` is a kind of thing, such as "the filter".
inline Fault unsupported(std::string_view what, std::string_view name, int line = 0) {
  return Fault(fmt::format("ferry does not implement {} \"{}\"", what, name), line);
}

/// The work that a rendering may still do, counted in bytes that it reads or makes. All that takes
/// time or memory spends from it, so no template runs or grows without end.
class Budget {
 public:
  /// What it costs to evaluate an expression, or to make an element of a list.
  static constexpr uint64_t step = 32;

  explicit Budget(uint64_t units) : left_(units) {}

  void spend(uint64_t count, uint64_t each = 1) {
    if (each != 0 && count > left_ / each) {
      throw Fault("it loops or grows far more than these messages could need, and was stopped");
    }
    left_ -= count * each;
  }

 private:
  uint64_t left_;
};

}  // namespace ferry::text::jinja
