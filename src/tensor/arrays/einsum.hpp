#pragma once

#include <string>

#include "ferry/einsum.hpp"

namespace ferry {

/// An equation of `einsum`, read once. Everything throws ShapeError.
class Equation {
 public:
  explicit Equation(std::string_view text);

  /// Halves are summed in f32. The result may be left so, for a caller that has more to do before
  /// it rounds; `is_wide` leaves the last product so too.
  Tensor operator()(const std::vector<Tensor>& operands, bool is_wide) const;

 private:
  void check_sizes(const std::vector<Tensor>& operands,
                   const std::vector<std::string>& labels) const;
  [[noreturn]] void refuse(const std::string& expectation) const;

  std::string text_;
  std::vector<std::string> terms_;
  std::string result_;
};

}  // namespace ferry
