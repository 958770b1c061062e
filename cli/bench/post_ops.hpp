#pragma once

// What follows a convolution, as an epilogue: scales, the bias, and post-ops.

#include "ir/problem.hpp"

namespace ferry::cli::bench {

/// Builds an epilogue from the fusion root's result, one operation at a time.
/// A text that it cannot read throws UsageError, and a type that ferry lacks throws Stop.
class Store {
 public:
  Store(DType root, const core::Operand& output);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  void add_bias(DType dtype);
  /// "common:0.25", "per_oc"; or empty.
  void scale(const std::string& policy, core::ScalarOp op = core::ScalarOp::multiply);
  /// Applies the scale of "src", "wei" or "dst", if a list such as "src:common:2+wei:per_oc" has
  /// one.
  void scale_for(const std::string& argument, const std::string& scales);
  /// "sum:0.5+relu"; or empty.
  void add_post_ops(const std::string& post_ops);

  core::Stage finish();

 private:
  void add_post_op(std::vector<std::string> fields);
  void add_prior(const std::vector<std::string>& fields);
  /// Reads a new input, and widens the value so far if the input is wider.
  core::Term read(DType dtype, const core::Layout& layout);
  /// The layout of an input that varies along the axes which the policy names.
  core::Layout layout_for(const std::string& policy) const;

  core::Operand output_;
  core::ExprBuilder builder_;
  std::vector<core::Operand> inputs_;
  core::Term value_;
};

/// These check an option's value, and turn an old spelling into the new.
std::string spell_post_ops(const std::string& value);
std::string spell_scales(const std::string& value);
std::string spell_output_scale(const std::string& value);

}  // namespace ferry::cli::bench
