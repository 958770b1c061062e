#pragma once

// Half precision in an imported model. A file spells its layers out, and what passes between the
// nodes of one layer, such as a norm's squares, need not fit a half. So arithmetic is f32 and gives
// f32. Only a product's factors and the output of a layer with weights are rounded.

#include "base/key.hpp"
#include "onnx/graph.hpp"

namespace ferry::onnx {

/// What an operator does with the halves that it is given.
enum class Kind {
  arithmetic,  ///< They are widened for it. This is right for any operator.
  view,        ///< It rearranges all of them.
  own,         ///< It picks among them, or is a whole layer that works in f32 by itself.
  product,     ///< Its factors are rounded to halves, if they are not already.
};

Kind kind_of(const Node& node);
/// Is this input one that a product multiplies, and not its bias or mask?
bool is_factor(const Node& node, size_t input);

/// The dtypes of one run.
class Precision {
 public:
  /// `values` holds the inputs and the cells' values.
  Precision(const Graph& graph, const std::vector<Tensor>& values);

  /// Converts a node's inputs to what it works in, and gives the dtype that its outputs are rounded
  /// to, if they are.
  std::optional<DType> prepare(const Node& node, std::vector<Call::Input>& inputs) const;
  /// The node's result, as it is kept.
  Tensor kept(const Node& node, size_t output, const Tensor& result, std::optional<DType> half);
  /// The dtype of a value according to the file, if that is a half.
  std::optional<DType> declared_half(int value) const { return declared_[value]; }
  /// In place of `kept`, for a value that no node made in this run.
  void restore(int value, DType dtype, std::optional<DType> declared_half) {
    is_real_[value] = is_floating(dtype);
    declared_[value] = declared_half;
  }
  Tensor as_output(size_t output, const Tensor& value) const;
  /// All that it goes by, but for each value's own dtypes.
  void add_to(core::Key& key) const;

 private:
  std::optional<DType> declared_half(const Node& node) const;
  bool multiplies_in_f32(const Node& node, const std::vector<Call::Input>& inputs) const;

  const Graph& graph_;
  DType autocast_;
  std::optional<DType> cast_;        ///< What a cast has made of the weights.
  std::optional<DType> half_input_;  ///< Where the file has none.
  std::vector<std::optional<DType>> declared_;
  std::vector<bool> is_real_;
};

}  // namespace ferry::onnx
