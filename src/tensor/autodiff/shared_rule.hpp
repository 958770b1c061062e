#pragma once

#include <functional>
#include <vector>

#include "tensor/data.hpp"

namespace ferry {

/// A tape asks for each input's gradient in turn, and some rules give them all at once. This runs
/// such a rule once in each backward pass, and keeps each gradient only until it is taken.
class SharedRule {
 public:
  using Rule = std::function<std::vector<Tensor>(const Tensor& gradient)>;

  explicit SharedRule(Rule rule) : rule_(std::move(rule)) {}

  Tensor take(size_t input, const Tensor& gradient) {
    if (Internals::data(gradient).identity != asked_about_ || taken_.empty() || taken_[input]) {
      results_ = rule_(gradient);
      asked_about_ = Internals::data(gradient).identity;
      taken_.assign(results_.size(), false);
    }
    taken_[input] = true;
    return std::move(results_[input]);
  }

 private:
  Rule rule_;
  uint64_t asked_about_ = 0;
  std::vector<Tensor> results_;
  std::vector<bool> taken_;
};

}  // namespace ferry
