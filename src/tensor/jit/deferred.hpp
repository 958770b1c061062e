#pragma once

#include <mutex>
#include <vector>

#include "ir/primitive.hpp"
#include "tensor/data.hpp"

namespace ferry {

/// An operation on constants, made while a function is traced. If a traced operation uses it, it
/// joins the graph, so that a causal mask stays an expression of positions. It is worked out only
/// if its value is read, which any thread may do at any time.
class Deferred {
 public:
  Deferred(uint64_t trace, core::Backend& device, core::Primitive primitive,
           std::span<const Tensor> inputs, const core::Operand& result);

  /// The trace that it may join.
  uint64_t trace() const { return trace_; }
  const core::Primitive& primitive() const { return primitive_; }
  /// Nothing once it has been worked out.
  std::optional<std::vector<Tensor>> inputs();
  const Tensor& value();

  /// Is it a few elementwise operations on numbers and iotas, which any device can do as well?
  bool is_portable() const { return operations_ <= most_portable; }

 private:
  static constexpr int most_portable = 32;

  const uint64_t trace_;
  core::Backend& device_;
  const core::Primitive primitive_;
  const core::Operand result_;
  int depth_ = 1, operations_ = 1;

  std::mutex mutex_;
  std::vector<Tensor> inputs_;
  Tensor value_;
};

/// The same value, with its memory and not deferred.
inline Tensor evaluated(const Tensor& x) {
  const std::shared_ptr<Deferred>& deferred = Internals::data(x).deferred;
  return deferred ? deferred->value() : x;
}

}  // namespace ferry
