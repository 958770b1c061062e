#pragma once

#include <initializer_list>

#include "onnx/file/proto.hpp"

namespace ferry::onnx {

class Source;

using Integers = std::vector<int64_t>;

/// What an operator may ask about a node when the model is loaded. An attribute that it does not
/// ask for is reported as unsupported, so none can be overlooked.
class Attributes {
 public:
  Attributes(const NodeProto& node, const ModelProto& model, const Source& source)
      : node_(node), model_(model), source_(source), was_read_(node.attributes.size()) {}

  int64_t opset() const { return model_.opset; }
  bool is_from_pytorch() const { return model_.producer == "pytorch"; }
  /// PyTorch's newer exporter names a node after the function that it came from.
  bool is_named_after(std::string_view function) const {
    return node_.name.starts_with("node_") && node_.name.find(function) != std::string_view::npos;
  }
  bool has(std::string_view name) const { return node_.attribute(name) != nullptr; }
  bool has_input(size_t i) const { return i < node_.inputs.size() && !node_.inputs[i].empty(); }
  bool has_output(size_t i) const { return i < node_.outputs.size() && !node_.outputs[i].empty(); }

  int64_t integer(std::string_view name, int64_t otherwise);
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise) != 0; }
  /// An integer that must be there, from 1 to `largest_size`.
  int64_t count(std::string_view name);
  double real(std::string_view name, double otherwise);
  std::string text(std::string_view name);
  /// One of the options, by default the first.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> options);
  std::optional<DType> dtype(std::string_view name);
  /// Holds nothing if it is absent.
  Tensor tensor(std::string_view name);

  // A list that is absent is empty.

  Integers integers(std::string_view name);
  /// Each is from `least` to `largest_size`.
  Integers sizes(std::string_view name, int64_t least);
  std::vector<double> reals(std::string_view name);
  std::vector<std::string_view> texts(std::string_view name);

  void require(std::string_view name);
  /// For one that cannot change a result.
  void ignore(std::string_view name);
  /// `what` follows the operator's name, as in "with a seed".
  void refuse(std::string_view what);
  /// Those, and the attributes that were never asked for.
  std::vector<std::string> refusals() const;

  /// Sums of a few products of two such numbers fit in 64 bits.
  static constexpr int64_t largest_size = int64_t{1} << 30;

 private:
  const AttributeProto* find(std::string_view name, AttributeType type);

  const NodeProto& node_;
  const ModelProto& model_;
  const Source& source_;
  std::vector<bool> was_read_;
  std::vector<std::string> refusals_;
};

}  // namespace ferry::onnx
