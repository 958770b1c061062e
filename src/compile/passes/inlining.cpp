#include "compile/passes/inlining.hpp"

#include <algorithm>

#include "ir/quantised.hpp"
#include "ir/resampling.hpp"

namespace ferry::core {
namespace {

// Past these a formula is stored, which keeps kernels within a GPU's registers and arguments.
constexpr size_t most_instructions = 96;
constexpr size_t most_reads = 12;
// The longest formula that is worth computing again for each of its users.
constexpr size_t most_repeated_instructions = 32;
constexpr size_t few_instructions = 8;

using Kind = Recipes::Kind;

/// What a value's users ask of it, the mildest first.
enum class Need : uint8_t {
  nothing,
  once,    ///< Its elements are each read many times, so they should be computed only once.
  memory,  ///< A kernel reads it many times, and in no fixed order.
};

struct Usage {
  int users = 0;
  Need need = Need::nothing;
};

Need need_of(const Node& user, size_t place, const Operand& input) {
  const Primitive& primitive = *user.primitive;
  if (const auto* composite = std::get_if<Composite>(&primitive)) {
    if (place < composite->plain_inputs) return Need::memory;
    return composite->name == Resampling::name ? Need::once : Need::nothing;
  }
  if (std::holds_alternative<SliceUpdate>(primitive))
    return place == 1 ? Need::nothing : Need::memory;
  if (std::holds_alternative<Matmul>(primitive) || std::holds_alternative<Convolution>(primitive) ||
      std::holds_alternative<Indexing>(primitive) || std::holds_alternative<Scan>(primitive) ||
      std::holds_alternative<Collective>(primitive)) {
    return Need::memory;
  }
  const bool repeats = user.result.shape().elements() > input.shape().elements();
  const bool spreads =
      std::holds_alternative<Fold>(primitive) || std::holds_alternative<Concatenate>(primitive);
  return repeats && !spreads ? Need::once : Need::nothing;
}

bool only_widens(const Node& node) {
  const Map* map = node.as<Map>();
  return map != nullptr && map->expr->code.size() == 2 && map->expr->code[1].op == ScalarOp::cast &&
         is_half(map->expr->code[0].dtype) && node.result.dtype == DType::f32;
}

/// A view's users count as users of what it views. So do those of a widened half that is read many
/// times, which is better stored as it was.
std::vector<Usage> usage_of(const Graph& graph) {
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<Usage> usage(nodes.size());
  for (const GraphOutput& output : graph.outputs()) ++usage[output.node].users;
  for (size_t user = nodes.size(); user-- > 0;) {
    if (usage[user].users == 0) continue;
    const bool widens = usage[user].need == Need::once && only_widens(nodes[user]);
    for (size_t place = 0; place < nodes[user].inputs.size(); ++place) {
      const int input = nodes[user].inputs[place];
      const Usage passed_on = widens || is_view(*nodes[user].primitive) ? usage[user] : Usage{1};
      usage[input].users += passed_on.users;
      usage[input].need = std::max(
          {usage[input].need, passed_on.need, need_of(nodes[user], place, nodes[input].result)});
    }
    if (widens) usage[user].need = Need::nothing;
  }
  return usage;
}

bool is_worth_storing(const Formula& formula, const Operand& result, const Usage& usage,
                      bool is_for_gpu) {
  const size_t instructions = formula.expr.code.size();
  if (usage.need == Need::memory) return true;
  if (instructions > most_instructions || formula.reads.size() > most_reads) return true;
  if (formula.reads.empty() || formula.expr.is_just(ScalarOp::input)) return false;
  // A comparison of positions, as a causal mask is, costs less than reading it back.
  const auto is_iota = [](const Access& read) { return read.operand.is_iota; };
  if (instructions <= few_instructions &&
      std::all_of(formula.reads.begin(), formula.reads.end(), is_iota))
    return false;
  if (usage.need == Need::once) return true;
  if (usage.users == 1) return false;
  // A CPU reads an exponential back sooner than it computes it again.
  if (!is_for_gpu && formula.is_transcendental()) return true;
  int64_t read = 0;
  for (const Access& access : formula.reads) read += access.operand.distinct_bytes();
  const int64_t traffic_if_stored = read + (usage.users + 1) * result.distinct_bytes();
  return instructions > most_repeated_instructions || traffic_if_stored < usage.users * read;
}

/// Fusing an operation with its user must not change its result, so a half is rounded between them.
Term as_read(FormulaBuilder& builder, const Formula& formula) {
  return builder.expr().as_stored(builder.splice(formula)[0]);
}

bool multiplies(const Node& node) {
  const auto* composite = node.as<Composite>();
  return node.as<Matmul>() != nullptr || node.as<Convolution>() != nullptr ||
         (composite != nullptr && is_quantised_product(composite->name));
}

bool gives_accumulator(const Node& node) {
  if (!node.primitive) return false;
  const auto* matmul = std::get_if<Matmul>(&*node.primitive);
  const auto* convolution = std::get_if<Convolution>(&*node.primitive);
  return (matmul != nullptr && matmul->is_wide) || (convolution != nullptr && convolution->is_wide);
}

class Inliner {
 public:
  Inliner(const Graph& graph, Recipes& recipes, bool is_for_gpu)
      : graph_(graph),
        recipes_(recipes),
        is_for_gpu_(is_for_gpu),
        values_(graph.nodes().size()),
        is_stored_(graph.nodes().size()),
        is_accumulator_(graph.nodes().size()),
        is_in_epilogue_(graph.nodes().size()) {}

  std::vector<Group> run() {
    const std::vector<Usage> usage = usage_of(graph_);
    for (size_t number = 0; number < usage.size(); ++number) {
      if (usage[number].users > 0) visit(static_cast<int>(number), usage[number]);
    }
    for (size_t number = 0; number < graph_.outputs().size(); ++number) {
      const GraphOutput& output = graph_.outputs()[number];
      const Operand written{node(output.node).result.dtype, output.layout};
      const Recipe layout = recipes_.of(Kind::output, static_cast<int>(number));
      groups_.push_back({.epilogue = values_[output.node],
                         .writes = {{output_buffer(graph_, number), written, layout}},
                         .node = output.node});
      if (output.overwrites) groups_.back().overwritten = {*output.overwrites};
    }
    return std::move(groups_);
  }

 private:
  const Node& node(int number) const { return graph_.nodes()[number]; }
  /// A node's result, where it lies in a buffer.
  Access access_to(int number, int buffer) const {
    return {buffer, node(number).result, recipes_.of(Kind::node, number)};
  }

  void visit(int number, const Usage& usage) {
    const Node& current = node(number);
    const bool reads_accumulator =
        std::ranges::any_of(current.inputs, [&](int input) { return is_accumulator_[input]; });
    const bool follows_product = std::ranges::any_of(current.inputs, [&](int input) {
      return is_in_epilogue_[input] &&
             node(input).result.shape().elements() == current.result.shape().elements();
    });
    if (!current.primitive) {
      mark_stored(number);
    } else if (is_view(*current.primitive)) {
      values_[number] = view_value(number);
    } else if (const auto* map = std::get_if<Map>(&*current.primitive)) {
      values_[number] = map_value(*map, number);
      // Stored, the rounding becomes the product's epilogue, and the f32 never reaches memory.
      const bool rounds = reads_accumulator && is_half(current.result.dtype);
      // Stored in the product's place it moves no more bytes, and a CPU has no arithmetic to spare.
      const bool is_shared = !is_for_gpu_ && follows_product && usage.users > 1;
      const bool is_worth_it =
          is_worth_storing(values_[number], current.result, usage, is_for_gpu_);
      if (is_worth_it && usage.need != Need::memory && widens_a_map(current)) {
        store(current.inputs[0]);
        values_[number] = map_value(*map, number);
      } else if (rounds || is_shared || is_worth_it) {
        store(number);
      }
    } else if (const auto* fold = std::get_if<Fold>(&*current.primitive);
               fold != nullptr && fold->gaps_are_ignored) {
      store_among_gaps(number);
    } else {
      add_root(number);
    }
    is_accumulator_[number] = usage.users == 1 && (gives_accumulator(current) ||
                                                   (reads_accumulator && !is_stored_[number]));
    is_in_epilogue_[number] = multiplies(current)
                                  ? usage.users == 1
                                  : follows_product && !is_stored_[number] && usage.users == 1;
  }

  /// If so, the half says as much in fewer bytes.
  bool widens_a_map(const Node& widening) const {
    return only_widens(widening) && !is_stored_[widening.inputs[0]] &&
           node(widening.inputs[0]).as<Map>() != nullptr;
  }

  Formula view_value(int number) {
    const Node& view = node(number);
    auto inlined =
        derived_formula(Kind::viewed, values_[view.inputs[0]], recipes_.of(Kind::node, number));
    if (inlined) return std::move(*inlined);
    // The node's own layout says where its elements are once the viewed value is in memory.
    int base = number;
    while (!is_stored_[base] && is_view(*node(base).primitive)) base = node(base).inputs[0];
    if (!is_stored_[base]) store(base);
    return plain_formula(access_to(number, base));
  }

  Formula map_value(const Map& map, int number) {
    const Node& current = node(number);
    const Recipe shape = recipes_.of(Kind::node, number);
    FormulaBuilder builder;
    std::vector<Term> inputs;
    inputs.reserve(current.inputs.size());
    for (const int input : current.inputs) {
      inputs.push_back(as_read(builder, *derived_formula(Kind::spread, values_[input], shape)));
    }
    return builder.finish(shape, builder.expr().splice(*map.expr, inputs));
  }

  void add_root(int number) {
    const Node& current = node(number);
    const Access write = access_to(number, number);
    Group group{.root = root_of(*current.primitive),
                .epilogue = {current.result.shape(),
                             write.recipe,
                             {},
                             leaf_expr(ScalarOp::root, current.result.dtype)},
                .writes = {write},
                .node = number};
    for (const int input : current.inputs) {
      FormulaBuilder builder;
      const Term value = as_read(builder, values_[input]);
      group.prologues.push_back(builder.finish(values_[input].recipe, {&value, 1}));
    }
    groups_.push_back(std::move(group));
    mark_stored(number);
  }

  /// As a plain copy, it can join the epilogue of the kernel that makes the values.
  void store_among_gaps(int number) {
    const Node& current = node(number);
    const Recipe taps = recipes_.of(Kind::taps, number);
    groups_.push_back(
        {.epilogue = *derived_formula(Kind::reshaped, values_[current.inputs[0]], taps),
         .writes = {{number, {current.result.dtype, taps.layout()}, taps}},
         .node = number});
    mark_stored(number);
  }

  void store(int number) {
    groups_.push_back(
        {.epilogue = values_[number], .writes = {access_to(number, number)}, .node = number});
    mark_stored(number);
  }

  void mark_stored(int number) {
    is_stored_[number] = true;
    values_[number] = plain_formula(access_to(number, number));
  }

  const Graph& graph_;
  Recipes& recipes_;
  bool is_for_gpu_;
  std::vector<Formula> values_;
  std::vector<bool> is_stored_;
  /// The f32 accumulator of a product of halves, or a formula of it, with one user all the way.
  std::vector<bool> is_accumulator_;
  std::vector<bool> is_in_epilogue_;  ///< The same, of any product.
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Group> inline_graph(const Graph& graph, Recipes& recipes, bool is_for_gpu) {
  return Inliner(graph, recipes, is_for_gpu).run();
}

}  // namespace ferry::core
