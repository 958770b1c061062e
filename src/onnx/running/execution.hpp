#pragma once

#include <unordered_map>

#include "onnx/passes/precision.hpp"

namespace ferry::onnx {

/// One run of a model.
class Execution {
 public:
  Execution(const Graph& graph, std::vector<Tensor> values, std::vector<const TensorCell*> cells,
            const Device& device);

  std::vector<Tensor> outputs();

 private:
  class LoopRun;

  void run_nodes(size_t first, size_t end);
  void run(const Node& node);
  bool is_reached(const Node& node);
  Call::Input input(int number) const;
  /// For a value that no node makes in this run.
  void assign(int number, const Call::Input& value);
  void forget(int number);

  // In fixed_values.cpp.
  void recall_fixed_values();
  void note_if_fixed(int number, bool is_data);
  Tensor copy_on_device(int number) const;

  // In pieces.cpp.
  void run_piece(const Piece& piece);
  std::optional<core::Key> key_of(const Piece& piece);
  void trace_or_recall(const Piece& piece, const core::Key& key, const std::vector<Tensor>& inputs);

  // In loops.cpp.
  void run_loop(const Node& node);

  const Graph& graph_;
  std::vector<Tensor> values_;
  std::unordered_map<int, Sequence> sequences_;
  std::vector<const TensorCell*> cells_;
  Device device_;
  Precision precision_;
  std::shared_ptr<const FixedValues> recalled_;  ///< With these, no fixed node runs.
  std::optional<FixedValues> noted_;
  const uint64_t interruptions_ = *graph_.interruptions;
  int64_t counted_steps_ = 1;  ///< Of the compiled loops that it is inside, multiplied.
};

}  // namespace ferry::onnx
