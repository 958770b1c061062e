#pragma once

// A model as one flat list of nodes, and the passes that make it. Loading runs them in this order.

#include "ferry/compile.hpp"
#include "onnx/fixed_values.hpp"
#include "onnx/operator.hpp"

namespace ferry::onnx {

/// Values are numbered. This stands for an input or output that is left out.
constexpr int absent = -1;

struct Value {
  std::string name;
  const TensorProto* stored = nullptr;  ///< Valid only while the model is loaded.
  Tensor tensor = {};                   ///< A constant, or a cell's first value.
  bool is_fixed = false;                ///< It follows from constants and sizes alone.
  /// The stored tensor that it began as a copy of, in a file that keeps equal weights only once.
  int original = absent;
  bool is_stored_view = false;  ///< It is fixed or a cell, or such values rearranged.
  bool is_rounded = false;      ///< In half precision it is kept as a half, and not as f32.
  bool makes_angle = false;     ///< A sine or cosine follows from it, with no product between.
};

/// A stored tensor that is a Param or a State.
struct Cell {
  int value;
  DType dtype;  ///< In the file.
  bool needs_f32;
  /// What it was to ferry 0.1, whose files of weights and optimisers must still load.
  enum class Former { constant, state, param } former;
};

struct Condition {
  int value;
  bool wanted;
};

struct Node {
  const NodeProto* proto;  ///< Valid only while the model is loaded.
  std::string name;
  std::string type;
  std::vector<int> inputs = {}, outputs = {};
  /// The branches of If that it lies in, the outermost first.
  std::vector<Condition> conditions = {};
  std::string_view roles = {};  ///< As `Operator::inputs`.
  Lowering lowering = {};
  bool is_fixed = false;              ///< Its outputs are, so it runs on the host.
  std::optional<DType> cast_to = {};  ///< If it is a Cast.
  bool is_precise = false;            ///< A product that half precision leaves in f32.
  std::vector<int> last_uses = {};    ///< The values that no later node needs.

  bool is_one_of(std::initializer_list<std::string_view> types) const;
  /// Its inputs and conditions.
  std::vector<int> needs() const;
};

/// Nodes that need on the host no value that they make themselves, and so can be compiled as one.
struct Piece {
  size_t first, end;
  std::vector<int> arguments = {};  ///< The values that it is given and does not read on the host.
  detail::Plans plans = {};
};

}  // namespace ferry::onnx

struct ferry::detail::OnnxGraph {
  int64_t opset = 0;
  std::vector<onnx::Value> values;
  std::vector<onnx::Node> nodes;
  std::vector<int> inputs, outputs;
  std::vector<onnx::Cell> params, states;
  std::vector<OnnxPort> input_ports, output_ports;
  bool can_compile = true;
  std::vector<onnx::Piece> pieces;  ///< One, if it can be compiled whole.
  std::shared_ptr<onnx::LatestFixedValues> fixed = std::make_shared<onnx::LatestFixedValues>();
  uint64_t identity = 0;
  bool has_weights_for_f16 = false;  ///< If not, `f16(model)` leaves no mark on it.

  OnnxModel into_model() && { return OnnxModel(std::move(*this)); }
};

namespace ferry::onnx {

using Graph = detail::OnnxGraph;

/// Numbers the values, and puts the branches of each If among the other nodes. An If itself becomes
/// a node for each output, which chooses between two values.
Graph flattened(const ModelProto& model, const OnnxOptions& options);
/// Puts each node after those that it needs. Throws Malformed if there is a cycle.
void sort_nodes(Graph& graph);
/// Gives each weight that PyTorch's exporter stored as an Identity of an equal one its own tensor.
void separate_equal_weights(Graph& graph, const ModelProto& model);
/// Drops Identity nodes, and those that no output depends on.
void prune(Graph& graph);
void drop_unused_inputs(Graph& graph);
/// For each value, the position of the node that gives it, or `absent`.
std::vector<int> producers_of(const Graph& graph);
/// For each value, whether a node or an output needs it.
std::vector<bool> used_values(const Graph& graph);
/// Gives the nodes their lowerings and the ports their types, or throws with all that is missing.
void prepare(Graph& graph, const ModelProto& model, const Source& source);
/// Marks outer products, and those that make angles of positions.
void mark_precise_products(Graph& graph);
/// Reads the stored tensors, as constants, parameters or states, and marks what is fixed.
void read_tensors(Graph& graph, const ModelProto& model, const Source& source);
/// Replaces the spelled-out forms of softmax, layer norm and gelu by ferry's own.
void recognise_patterns(Graph& graph);
/// Gives the roots of norms and deviations the slope that they have in PyTorch at 0.
void guard_roots(Graph& graph);
/// Marks as precise the products that add up squares, as a distance's or a norm's do.
void mark_products_of_squares(Graph& graph);
/// Chooses the values that are kept as halves.
void mark_rounded_values(Graph& graph);
void mark_last_uses(Graph& graph);
void cut_into_pieces(Graph& graph);

/// The outputs. `values` holds the inputs and the cells' values, at their numbers.
std::vector<Tensor> execute(const Graph& graph, std::vector<Tensor> values, const Device& device);

}  // namespace ferry::onnx
