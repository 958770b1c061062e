// A quantised file may be written as a real one, with a QuantizeLinear and a DequantizeLinear
// around each tensor. Its products are then given the integers, so that the reals are never made.

#include "base/arithmetic.hpp"
#include "base/lists.hpp"
#include "ferry/padding.hpp"
#include "onnx/file/source.hpp"
#include "onnx/graph.hpp"
#include "onnx/operators/quantised/codes.hpp"

namespace ferry::onnx {
namespace {

/// ONNX's uint4, int4, uint2 and int2, in that order.
constexpr int narrow_types[] = {21, 22, 25, 26};

/// A product's input that was dequantised.
struct Factor {
  Granularity granularity;
  int64_t bits;
  bool is_transposed = false;  ///< By a node between.

  Tensor dequantised(const Quantised& x) const {
    const Tensor reals = granularity.dequantised(x);
    return is_transposed ? transpose(reals) : reals;
  }
};

bool is_bytes(const Tensor& x) { return x.dtype() == DType::u8 || x.dtype() == DType::i8; }

bool has_one_scale(const Quantised& x) {
  return x.scale.elements() == 1 && (!x.zero.has_value() || x.zero.elements() == 1);
}

/// Has it one scale, or one for each position along this axis?
bool varies_only_along(const Quantised& x, const Granularity& granularity, int axis) {
  return has_one_scale(x) || (granularity.block_size == 0 && x.scale.rank() == 1 &&
                              axis_of(x.values, granularity.axis) == axis);
}

/// A matrix as `blockwise_matmul` takes it. A plan does this once.
std::optional<BlockwiseWeights> in_blocks(const Quantised& matrix, const Factor& factor,
                                          int k_axis) {
  constexpr int64_t usual_block = 128;
  const Granularity& given = factor.granularity;
  const bool is_blocked = given.block_size > 0 && !has_one_scale(matrix);
  const int64_t depth = matrix.values.size(k_axis), columns = matrix.values.size(1 - k_axis);
  const int64_t block = is_blocked ? given.block_size : usual_block,
                blocks = core::ceil_div(depth, block);
  if (is_blocked
          ? axis_of(matrix.values, given.axis) != k_axis || block % 16 != 0 || block > 2 * depth
          : !varies_only_along(matrix, given, 1 - k_axis)) {
    return std::nullopt;
  }
  const auto by_column = [&](const Tensor& x) { return k_axis == 0 ? transpose(x) : x; };
  const auto per_block = [&](const Tensor& x) {
    return broadcast_to(is_blocked && x.rank() == 2 ? by_column(x) : reshape(x, {x.elements(), 1}),
                        {columns, blocks});
  };
  const int64_t bias = matrix.values.dtype() == DType::i8 ? 1 << (factor.bits - 1) : 0,
                fields = 8 / factor.bits;
  const Tensor padded = pad_constant(by_column(matrix.values), {0, blocks * block - depth}, 0, {1});
  const Tensor codes =
      reshape(padded, {columns, blocks, block / fields, fields}).to(DType::i32) + bias;
  Tensor bytes = select(codes, 3, 0);
  for (int64_t i = 1; i < fields; ++i) bytes += select(codes, 3, i) * (1 << (i * factor.bits));
  const Tensor zero = matrix.zero.has_value() ? matrix.zero : filled(matrix.values, {}, 0);
  return BlockwiseWeights{bytes.to(DType::u8), per_block(matrix.scale),
                          per_block((zero.to(DType::i32) + bias).to(DType::u8)), factor.bits};
}

/// Its inputs are those of the two DequantizeLinears, and then the bias. If only the weight was
/// quantised, the first is the real input. Where the integers will not do, the node's own lowering
/// gets the reals after all.
class FoldedProduct {
 public:
  FoldedProduct(const Node& node, Attributes& attributes, std::optional<Factor> input,
                Factor weight)
      : own_(node.lowering),
        input_(input),
        weight_(weight),
        turns_weight_(attributes.flag("transB") != weight.is_transposed) {
    if (node.type == "Conv") geometry_ = conv_geometry(attributes);
  }

  Results operator()(const Call& call) const {
    const Quantised weight = Quantised::from(call, 3);
    const Quantised x = input_ ? Quantised::from(call, 0) : Quantised{call[0], {}};
    if (const Tensor y = with_integers(x, weight); y.has_value())
      return plus_bias(y, geometry_ && call.has(6) ? along_axis(call[6], y, 1) : call[6]);
    return own_(call.with(
        {input_ ? input_->dequantised(x) : x.values, weight_.dequantised(weight), call[6]}));
  }

 private:
  Tensor with_integers(const Quantised& x, Quantised weight) const {
    const int rank = weight.values.rank();
    if (!is_bytes(weight.values) || rank < 2 || weight.values.elements() == 0 ||
        (turns_weight_ && rank != 2))
      return {};
    if (!input_) {
      const auto blocks =
          rank == 2 ? in_blocks(weight, weight_, turns_weight_ ? 1 : 0) : std::nullopt;
      if (!blocks || x.values.rank() == 0 ||
          x.values.size(-1) != weight.values.size(turns_weight_ ? 1 : 0))
        return {};
      return blockwise_matmul(x.values, *blocks, false);
    }
    const int channels = geometry_ || turns_weight_ ? 0 : rank - 1;
    // The file asks for a product of reals, which does not wrap around as a sum in 32 bits would.
    const int64_t depth =
        channels == 0 ? weight.values.elements() / weight.values.size(0) : weight.values.size(-2);
    if (!is_bytes(x.values) || !has_one_scale(x) || depth > INT32_MAX / (255 * 255) ||
        !varies_only_along(weight, weight_.granularity, channels)) {
      return {};
    }
    if (geometry_)
      return quantised_conv(x, weight, geometry_(x.values.shape(), weight.values.shape()));
    if (turns_weight_) weight.values = transpose(weight.values);
    return quantised_matmul(x, weight);
  }

  Lowering own_;
  std::optional<Factor> input_;
  Factor weight_;
  bool turns_weight_;
  std::function<ConvGeometry(const Shape&, const Shape&)> geometry_;
};

class Folder {
 public:
  Folder(Graph& graph, const ModelProto& model, const Source& source)
      : graph_(graph), model_(model), source_(source), producers_(producers_of(graph)) {}

  void fold(Node& node) {
    if (node.type == "com.microsoft.GatherBlockQuantized") {
      if (const Node* unpacking = producer(node.inputs[0], {"Unpack"})) {
        node.inputs.resize(4, absent);
        node.inputs.push_back(unpacking->inputs[0]);
        node.roles = "x*";
      }
    }
    if (node.type == "Gather") fold_lookup(node);
    if (node.is_one_of({"Conv", "Gemm", "MatMul"})) fold_product(node);
  }

 private:
  /// Only the rows that are looked up are dequantised.
  void fold_lookup(Node& node) {
    const Node* table = dequantiser(node.inputs[0]);
    if (table == nullptr || Attributes(*node.proto, model_, source_).integer("axis", 0) != 0)
      return;
    node.lowering = [granularity = factor(*table).granularity](const Call& call) {
      Quantised rows = Quantised::from(call, 0);
      const bool is_shared = has_one_scale(rows);
      if (!is_shared && (granularity.block_size > 0 || rows.scale.rank() != 1))
        return gather(granularity.dequantised(rows), call[3]);
      const int axis = is_shared ? 0 : axis_of(rows.values, granularity.axis);
      for (Tensor* part : {&rows.scale, &rows.zero}) {
        if (!part->has_value() || part->elements() == 1) continue;
        *part = along_axis(reshape(*part, {rows.values.size(axis)}), rows.values, axis);
        if (axis == 0) *part = gather(*part, call[3]);
      }
      rows.values = gather(rows.values, call[3]);
      return rows.dequantised();
    };
    const int indices = node.inputs[1];
    node.inputs = table->inputs;
    node.inputs.resize(3, absent);
    node.inputs.push_back(indices);
    node.type = "QuantisedGather";
    node.roles = "x*";
  }

  /// PyTorch's exporter transposes a dense layer's weight after it is dequantised.
  const Node* transposition(const Node& product) const {
    const Node* found =
        product.type == "Conv" ? nullptr : producer(product.inputs[1], {"Transpose"});
    if (found == nullptr) return nullptr;
    const Integers order = Attributes(*found->proto, model_, source_).integers("perm");
    return order.empty() || order == Integers{1, 0} ? found : nullptr;
  }

  void fold_product(Node& node) {
    const Node* turn = transposition(node);
    const Node* input = dequantiser(node.inputs[0]);
    const Node* weight = dequantiser(turn != nullptr ? turn->inputs[0] : node.inputs[1]);
    Attributes attributes(*node.proto, model_, source_);
    if (weight == nullptr || attributes.flag("transA") || attributes.real("alpha", 1) != 1 ||
        attributes.real("beta", 1) != 1 ||
        (input == nullptr &&
         (node.type == "Conv" || !graph_.values[weight->inputs[0]].is_stored_view))) {
      return;
    }
    node.lowering = FoldedProduct(node, attributes,
                                  input != nullptr ? std::optional(factor(*input)) : std::nullopt,
                                  factor(*weight, turn != nullptr));
    std::vector<int> inputs = input != nullptr ? input->inputs : std::vector{node.inputs[0]};
    inputs.resize(3, absent);
    core::extend(inputs, weight->inputs);
    inputs.resize(6, absent);
    if (node.inputs.size() > 2) inputs.push_back(node.inputs[2]);
    node.inputs = inputs;
    node.type = "Quantised" + node.type;
    node.roles = "x*";
  }

  const Node* producer(int value, std::initializer_list<std::string_view> types) const {
    const int place = producers_[value];
    return place != absent && graph_.nodes[place].is_one_of(types) ? &graph_.nodes[place] : nullptr;
  }
  const Node* dequantiser(int value) const {
    const Node* found = producer(value, {"DequantizeLinear", "com.microsoft.DequantizeLinear"});
    // That attribute would round what the next node is given.
    return found != nullptr && found->proto->attribute("output_dtype") == nullptr ? found : nullptr;
  }

  Factor factor(const Node& dequantiser, bool is_transposed = false) const {
    Attributes attributes(*dequantiser.proto, model_, source_);
    return {Granularity(attributes), producer(dequantiser.inputs[0], {"Unpack"}) != nullptr ? 4 : 8,
            is_transposed};
  }

  const Graph& graph_;
  const ModelProto& model_;
  const Source& source_;
  std::vector<int> producers_;
};

}  // namespace

void unpack_narrow_integers(Graph& graph) {
  for (int number = 0, count = static_cast<int>(graph.values.size()); number < count; ++number) {
    const TensorProto* stored = graph.values[number].stored;
    const auto kind =
        std::ranges::find(narrow_types, stored != nullptr ? stored->type : 0) - narrow_types;
    if (kind == std::ssize(narrow_types)) continue;
    const int64_t bits = kind < 2 ? 4 : 2, fields = 8 / bits;
    const Shape shape = shape_of(*stored);
    TensorProto& bytes = graph.made_tensors.emplace_back(*stored);
    bytes.type = core::row_of(kind % 2 == 0 ? DType::u8 : DType::i8).onnx.value();
    // Its rows stay apart if each is whole bytes.
    if (shape.rank() == 0 || bytes.sizes.back() % fields != 0)
      bytes.sizes.assign(1, shape.elements());
    bytes.sizes.back() = core::ceil_div(bytes.sizes.back(), fields);
    graph.values[number].stored = nullptr;
    graph.values.push_back({graph.values[number].name, &bytes});
    graph.nodes.push_back(
        {.proto = nullptr,
         .name = std::string(stored->name),
         .type = "Unpack",
         .inputs = {static_cast<int>(graph.values.size()) - 1},
         .outputs = {number},
         .roles = "x",
         .lowering = [=](const Call& call) {
           const Tensor all = unpacked(call.exactly(0), bits);
           if (all.elements() == shape.elements()) return reshape(all, shape);
           return reshape(slice(reshape(all, {all.elements()}), 0, {0, shape.elements()}), shape);
         }});
  }
}

void fold_dequantising(Graph& graph, const ModelProto& model, const Source& source) {
  Folder folder(graph, model, source);
  for (Node& node : graph.nodes) folder.fold(node);
}

}  // namespace ferry::onnx
