#pragma once

// A model as one flat list of nodes, and the passes that make it. Loading runs them in this order.

#include <atomic>
#include <deque>

#include "base/bounded_cache.hpp"
#include "ferry/compile.hpp"
#include "onnx/operator.hpp"
#include "onnx/running/fixed_values.hpp"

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
  bool is_sequence = false;
  bool is_overridable = false;  ///< It is stored, but a run may give another.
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
  bool is_never_fixed = false;
  int within = absent;  ///< The innermost loop in whose body it lies.
  int loop = absent;    ///< The loop that it starts or ends.

  bool is_one_of(std::initializer_list<std::string_view> types) const;
  /// Its inputs and conditions.
  std::vector<int> needs() const;
};

/// Nodes that need on the host no value that they make themselves, and so can be compiled as one.
struct Piece {
  size_t first, end;
  /// What it needs from before, but for constants; and those of them that it reads on the host.
  std::vector<int> inputs = {}, host_inputs = {};
  std::vector<int> outputs = {};  ///< What it leaves for later.
  std::vector<int> spent = {};    ///< The inputs that nothing later needs.
  bool is_stepped_loop = false, has_sequences = false;
  detail::Plans plans = {};
  using Summaries = core::BoundedCache<std::shared_ptr<const PieceSummary>>;
  std::shared_ptr<Summaries> summaries = std::make_shared<Summaries>(16);
};

/// A Loop or a Scan. Until `nest_loops`, its body lies among the other nodes, between two. The
/// start takes (trips, condition, first states, scanned tensors) and gives the body's inputs:
/// (counter, states, slices). The end takes (counter, condition, next states, slices to stack).
struct Loop {
  struct Axis {
    int64_t axis = 0;
    bool is_reversed = false;
  };
  /// The most steps of a loop that is compiled whole, with those of the loops around it.
  static constexpr int64_t most_counted_steps = 1 << 20;

  size_t states = 0;
  Shape counter_shape = {};
  std::vector<Axis> scanned = {}, stacked = {};
  std::vector<OnnxPort> stacked_slices = {};  ///< As declared, for when there are no steps.

  std::vector<int> start_inputs = {}, body_inputs = {}, body_outputs = {};
  std::vector<Piece> pieces = {};
  /// Its steps are known ahead, and none needs the host. If not, it is stepped through there.
  bool is_counted = false;
};

}  // namespace ferry::onnx

struct ferry::detail::OnnxGraph {
  int64_t opset = 0;
  std::vector<onnx::Value> values;
  std::vector<onnx::Node> nodes;
  std::vector<onnx::Loop> loops;
  std::vector<int> inputs, optional_inputs, outputs;
  std::vector<onnx::Cell> params, states;
  std::vector<OnnxPort> input_ports, optional_ports, output_ports;
  bool can_compile = true;
  std::vector<onnx::Piece> pieces;  ///< One, if it can be compiled whole.
  std::shared_ptr<onnx::LatestFixedValues> fixed = std::make_shared<onnx::LatestFixedValues>();
  std::shared_ptr<std::atomic<uint64_t>> interruptions = std::make_shared<std::atomic<uint64_t>>();
  /// What the passes made for nodes and values to point at, while the model is loaded.
  std::deque<onnx::NodeProto> made_nodes;
  std::deque<onnx::TensorProto> made_tensors;
  uint64_t identity = 0;
  bool has_weights_for_f16 = false;  ///< If not, `f16(model)` leaves no mark on it.

  OnnxModel into_model() && { return OnnxModel(std::move(*this)); }
};

namespace ferry::onnx {

using Graph = detail::OnnxGraph;

/// Numbers the values, and puts the nodes of branches, loops and the file's functions among the
/// others. An If itself becomes a node for each output, which chooses between two values.
Graph flattened(const ModelProto& model, const OnnxOptions& options);
/// Makes each stored tensor of 2-bit or 4-bit integers into its bytes, and a node that unpacks
/// them.
void unpack_narrow_integers(Graph& graph);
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
/// Has products take the integers that their factors were dequantised from.
void fold_dequantising(Graph& graph, const ModelProto& model, const Source& source);
/// Replaces the spelled-out forms of softmax, layer norm and gelu by ferry's own.
void recognise_patterns(Graph& graph);
/// Gives the roots of norms and deviations the slope that they have in PyTorch at 0.
void guard_roots(Graph& graph);
/// Marks as precise the products that add up squares, as a distance's or a norm's do.
void mark_products_of_squares(Graph& graph);
/// Chooses the values that are kept as halves.
void mark_rounded_values(Graph& graph);
/// Moves each loop's body to after the other nodes, and leaves its end to stand for it. The body is
/// then its one piece, as the nodes outside all loops are the graph's.
void nest_loops(Graph& graph);
void mark_last_uses(Graph& graph);
void cut_into_pieces(Graph& graph);

/// The values that a node reads on the host.
std::vector<int> read_on_host(const Node& node);

/// The outputs. `values` holds the inputs and the cells' values, at their numbers, and `cells` the
/// cells themselves, unless an input overrides them.
std::vector<Tensor> execute(const Graph& graph, std::vector<Tensor> values,
                            std::vector<const TensorCell*> cells, const Device& device);

}  // namespace ferry::onnx
