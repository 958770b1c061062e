#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "ir/graph.hpp"
#include "tensor/data.hpp"

namespace ferry {

/// Turns what a thread does with placeholder tensors into a graph.
class Trace {
 public:
  /// Where one of the graph's sources comes from: a cell, a captured tensor, or else an input.
  struct Source {
    std::shared_ptr<detail::CellData> cell = {};
    Tensor constant = {};
  };
  struct CellUse {
    std::shared_ptr<detail::CellData> cell;
    int source_node;
    Tensor value;  ///< What reading it gives at this point of the trace.
    bool is_set = false;
  };
  struct ModeUse {
    std::shared_ptr<detail::ModeData> data;
    Mode mode;
  };

  /// It is this thread's current trace for as long as it lives.
  Trace();
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// Null if the thread is not tracing.
  static Trace* current();
  static Tensor add(core::Backend& device, const core::Primitive& primitive,
                    std::span<const Tensor> inputs, const core::Operand& result);

  /// The same value, on which operations that the graph already has are done again. No tape
  /// follows it.
  static Tensor afresh(const Tensor& x);

  Tensor add_input(core::Backend& device, const core::Operand& operand);
  /// A tensor with memory becomes a constant.
  int node_of(const Tensor& tensor);
  Tensor read(const TensorCell& cell) { return use(cell).value; }
  void set(const TensorCell& cell, const Tensor& value);
  void depend_on(const ModeUse& mode) { modes_.push_back(mode); }
  /// Notes a `stop_gradient` or `custom_gradient`, which leaves no node in the graph.
  void note_gradient_rule() { has_gradient_rules_ = true; }

  core::Graph& graph() { return graph_; }
  /// Null if nothing was traced.
  core::Backend* device() const { return device_; }
  const std::vector<Source>& sources() const { return sources_; }
  const std::vector<CellUse>& cells() const { return cells_; }
  const std::vector<ModeUse>& modes() const { return modes_; }
  /// If so, the slope of the graph's values is not the traced function's gradient.
  bool has_gradient_rules() const { return has_gradient_rules_; }

 private:
  Tensor placeholder(core::Backend& device, const core::Operand& operand, int node);
  int add_source(const core::Operand& operand, Source source);
  void keep_to(core::Backend& device);
  CellUse& use(const TensorCell& cell);

  Trace* outer_;
  uint64_t number_;
  core::Graph graph_;
  core::Backend* device_ = nullptr;
  std::vector<Source> sources_;
  std::unordered_map<uint64_t, int> constant_nodes_;
  std::vector<CellUse> cells_;
  std::unordered_map<const detail::CellData*, size_t> cell_places_;
  std::vector<ModeUse> modes_;
  bool has_gradient_rules_ = false;
};

}  // namespace ferry
