#pragma once

#include <unordered_map>
#include <unordered_set>

#include "onnx/passes/uses.hpp"

namespace ferry::onnx {

/// Tells the stored tensors that were learned from the others. Few files say, so it goes by their
/// uses, their values, and the habits of the file's exporter.
class Judge {
 public:
  /// The graph has read its tensors, and still has its Constant nodes.
  Judge(const Graph& graph, const ModelProto& model, const std::vector<Uses>& uses);

  bool keeps_weights_in_nodes() const { return keeps_weights_in_nodes_; }
  bool was_learned(const Value& value, const Uses& uses) const;

 private:
  void read_statements(const GraphProto& graph);
  bool could_be_learned(const Value& value, const Uses& uses) const;

  std::unordered_map<std::string_view, bool> stated_;  ///< What the exporter says, by name.
  std::unordered_set<std::string> literals_;           ///< Of Constant nodes that PyTorch made.
  bool keeps_weights_in_nodes_;
  bool is_from_torchscript_;
};

/// As "visual.logit_scale", and not "onnx::Mul_12", "/norm/Constant" or "417".
bool is_attribute_path(std::string_view name);

}  // namespace ferry::onnx
