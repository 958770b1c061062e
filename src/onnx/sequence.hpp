#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ferry/tensor.hpp"

namespace ferry::onnx {

/// An immutable list of tensors. One that is another with more at its end shares that one's
/// storage, so a loop that appends takes linear time. Only one thread may use them.
class Sequence {
 public:
  explicit Sequence(std::vector<Tensor> elements = {})
      : size_(elements.size()), all_(std::make_shared<std::vector<Tensor>>(std::move(elements))) {}

  std::span<const Tensor> elements() const { return std::span(*all_).first(size_); }
  std::vector<Tensor> copy() const { return {elements().begin(), elements().end()}; }

  Sequence followed_by(const Tensor& x) const {
    Sequence longer = size_ == all_->size() ? *this : Sequence(copy());
    longer.all_->push_back(x);
    ++longer.size_;
    return longer;
  }

 private:
  size_t size_;
  std::shared_ptr<std::vector<Tensor>> all_;
};

}  // namespace ferry::onnx
