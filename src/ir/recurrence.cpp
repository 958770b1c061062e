#include "ir/recurrence.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/lists.hpp"
#include "ir/graph.hpp"

namespace ferry::core {
namespace {

constexpr size_t most_nodes = 512;
constexpr int64_t most_gates = 8;

using Matrix = Recurrence::Matrix;
using Terms = std::vector<Term>;
/// In the order in which they are taken.
using Views = std::vector<Primitive>;

struct NotARecurrence {};

void require(bool condition) {
  if (!condition) throw NotARecurrence();
}

int64_t columns_of(const Shape& shape) { return shape.rank() > 0 ? shape[shape.rank() - 1] : 1; }
int64_t rows_of(const Shape& shape) { return shape.elements() / columns_of(shape); }

Matrix viewed(Matrix matrix, const Views& views) {
  for (const Primitive& view : views) {
    const std::optional<Layout> layout = viewed_layout(view, matrix.operand.layout);
    require(layout.has_value());
    matrix.operand.layout = *layout;
  }
  return matrix;
}

Matrix first_step_of(int buffer, Operand operand) {
  const Layout all = operand.layout;
  operand.layout = {subshape(all.shape, 1, all.rank()), subshape(all.strides, 1, all.rank()),
                    all.offset};
  return {buffer, operand, all.strides[0]};
}

/// Spells out the nodes that are only views and Maps of what lies in memory.
class Reader {
 public:
  Reader(const Problem& problem, ExprBuilder& builder)
      : problem_(problem), scan_(std::get<Scan>(problem.root)), builder_(builder) {}

  Term read(int number, const Views& views) {
    const std::string key = Key().add(number, views).bytes();
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    return known_[key] = read_anew(number, views);
  }

  std::vector<Matrix> inputs;

 private:
  Term read_anew(int number, const Views& views) {
    const Node& node = scan_.body->nodes()[number];
    const auto after = [&](const Primitive& first) {
      Views all = {first};
      extend(all, views);
      return all;
    };
    if (!node.primitive) return leaf(viewed(source(number), views));
    const Map* map = node.as<Map>();
    if (map == nullptr) return read(node.inputs[0], after(*node.primitive));
    Terms arguments;
    for (const int input : node.inputs) {
      const bool is_whole = scan_.body->nodes()[input].result.shape() == node.result.shape();
      arguments.push_back(read(input, is_whole ? views : after(Broadcast{node.result.shape()})));
    }
    return builder_.as_stored(builder_.splice(*map->expr, arguments)[0]);
  }

  Matrix source(int number) const {
    const std::vector<int>& sources = scan_.body->sources();
    const auto place = static_cast<int>(std::ranges::find(sources, number) - sources.begin());
    const Operand& operand = problem_.prologues[place].inputs[0];
    return place < scan_.carried + scan_.scanned ? first_step_of(place, operand)
                                                 : Matrix{place, operand};
  }

  Term leaf(const Matrix& matrix) {
    const auto place = std::ranges::find(inputs, matrix) - inputs.begin();
    if (place == std::ssize(inputs)) inputs.push_back(matrix);
    return builder_.input(static_cast<int>(place), matrix.operand.dtype);
  }

  const Problem& problem_;
  const Scan& scan_;
  ExprBuilder& builder_;
  std::unordered_map<std::string, Term> known_;
};

class Restater {
 public:
  explicit Restater(const Problem& problem)
      : problem_(problem),
        scan_(std::get<Scan>(problem.root)),
        nodes_(scan_.body->nodes()),
        reader_(problem, builder_),
        values_(nodes_.size()),
        is_read_(nodes_.size(), true) {}

  Recurrence run() {
    require(nodes_.size() <= most_nodes &&
            std::ranges::all_of(problem_.prologues, &Stage::is_plain));
    find_sizes();
    for (size_t state = 0; state < scan_.carried; ++state) {
      const Matrix first{static_cast<int>(state), problem_.prologues[state].inputs[0]};
      for (const Views& views : gate_views(first.operand.shape())) {
        found_.first_states.push_back(viewed(first, views));
        values_[scan_.body->sources()[state]].push_back(next_root(first.operand.dtype));
      }
    }
    for (size_t number = 0; number < nodes_.size(); ++number) {
      if (!is_read_[number] && nodes_[number].primitive) values_[number] = computed(nodes_[number]);
    }
    Terms results;
    const std::vector<Operand> parts = scan_.parts();
    for (size_t part = 0; part < parts.size(); ++part) {
      const bool is_state = part < scan_.carried;
      const int buffer = problem_.first_output();
      const Matrix whole =
          is_state ? Matrix{buffer, parts[part]} : first_step_of(buffer, parts[part]);
      for (const Views& views : gate_views(whole.operand.shape()))
        (is_state ? found_.last_states : found_.outputs).push_back(viewed(whole, views));
      extend(results, value_of(scan_.body->outputs()[part].node));
    }
    found_.step = builder_.finish(results);
    found_.inputs = reader_.inputs;
    return found_;
  }

 private:
  /// The units are the largest number that cuts all the matrices and their slices evenly.
  void find_sizes() {
    found_ = {.steps = scan_.steps, .batch = 1, .units = 0, .reverse = scan_.reverse};
    const auto take_in = [&](int number) {
      const Shape& shape = nodes_[number].result.shape();
      found_.batch = std::max(found_.batch, rows_of(shape));
      if (columns_of(shape) > 1) found_.units = std::gcd(found_.units, columns_of(shape));
    };
    for (size_t state = 0; state < scan_.carried; ++state)
      is_read_[scan_.body->sources()[state]] = false;
    for (int number = 0; number < std::ssize(nodes_); ++number) {
      const Node& node = nodes_[number];
      if (node.primitive) {
        is_read_[number] = (is_view(*node.primitive) || node.as<Map>() != nullptr) &&
                           std::ranges::all_of(node.inputs, [&](int i) { return is_read_[i]; });
      }
      if (is_read_[number]) continue;
      take_in(number);
      if (node.as<Matmul>() != nullptr) take_in(node.inputs[0]);
      if (node.as<Concatenate>() != nullptr) std::ranges::for_each(node.inputs, take_in);
      if (const auto* slice = node.as<Slice>()) found_.units = std::gcd(found_.units, slice->start);
    }
    for (const GraphOutput& output : scan_.body->outputs()) take_in(output.node);
    found_.units = std::max<int64_t>(found_.units, 1);
  }

  /// A single column is one gate, which is the same for all units.
  int gates_in(const Shape& shape) const {
    const int64_t columns = columns_of(shape), rows = rows_of(shape);
    require((rows == 1 || rows == found_.batch) && columns <= most_gates * found_.units &&
            (columns == 1 || columns % found_.units == 0));
    return static_cast<int>(std::max<int64_t>(columns / found_.units, 1));
  }

  /// For each gate of a tensor, those that make it [batch, units].
  std::vector<Views> gate_views(const Shape& shape) const {
    const int64_t width = std::min(columns_of(shape), found_.units);
    std::vector<Views> all(gates_in(shape));
    for (int gate = 0; gate < std::ssize(all); ++gate) {
      all[gate] = {Reshape{{rows_of(shape), columns_of(shape)}}, Slice{1, gate * width, width, 1},
                   Broadcast{{found_.batch, found_.units}}};
    }
    return all;
  }

  const Terms& value_of(int number) {
    if (values_[number].empty()) {
      for (const Views& views : gate_views(nodes_[number].result.shape()))
        values_[number].push_back(reader_.read(number, views));
    }
    return values_[number];
  }

  /// It has whole gates along its last axis, rather than one column for all units.
  const Terms& gates_of(int number) {
    require(columns_of(nodes_[number].result.shape()) % found_.units == 0);
    return value_of(number);
  }

  Term next_root(DType dtype) { return builder_.as_stored(builder_.root(roots_++, dtype)); }

  Terms computed(const Node& node) {
    const Shape& shape = node.result.shape();
    const int gates = gates_in(shape), last_axis = shape.rank() - 1;
    const auto gate_of = [&](int input, int gate) {
      const Terms& all = value_of(input);
      return all[all.size() > 1 ? gate : 0];
    };
    Terms terms;
    if (const Map* map = node.as<Map>()) {
      for (int gate = 0; gate < gates; ++gate) {
        Terms arguments;
        for (const int input : node.inputs) arguments.push_back(gate_of(input, gate));
        terms.push_back(builder_.as_stored(builder_.splice(*map->expr, arguments)[0]));
      }
    } else if (node.as<Broadcast>() != nullptr) {
      for (int gate = 0; gate < gates; ++gate) terms.push_back(gate_of(node.inputs[0], gate));
    } else if (node.as<Reshape>() != nullptr) {
      require(columns_of(nodes_[node.inputs[0]].result.shape()) == columns_of(shape));
      terms = value_of(node.inputs[0]);
    } else if (const auto* slice = node.as<Slice>()) {
      require(slice->axis == last_axis && slice->step == 1 && slice->count % found_.units == 0);
      const auto first = gates_of(node.inputs[0]).begin() + slice->start / found_.units;
      terms.assign(first, first + gates);
    } else if (const auto* join = node.as<Concatenate>()) {
      require(join->axis == last_axis);
      for (const int input : node.inputs) extend(terms, gates_of(input));
    } else {
      require(node.as<Matmul>() != nullptr && shape.rank() == 2 && shape[1] % found_.units == 0);
      add_product(node, gates);
      for (int gate = 0; gate < gates; ++gate) terms.push_back(next_root(node.result.dtype));
    }
    return terms;
  }

  void add_product(const Node& node, int gates) {
    require(is_read_[node.inputs[1]]);
    ExprBuilder builder;
    Reader reader(problem_, builder);
    const Term weight = reader.read(node.inputs[1], {});
    require(std::ranges::none_of(reader.inputs, &Matrix::step_stride));
    const Terms& factor = gates_of(node.inputs[0]);
    found_.products.push_back(
        {builder_.finish(factor), builder.finish(weight), reader.inputs, gates});
  }

  const Problem& problem_;
  const Scan& scan_;
  const std::vector<Node>& nodes_;
  ExprBuilder builder_;
  Reader reader_;
  std::vector<Terms> values_;  ///< By node, a term for each gate.
  std::vector<bool> is_read_;  ///< By node: can the reader spell it out?
  int roots_ = 0;
  Recurrence found_ = {};
};

}  // namespace

std::optional<Recurrence> Recurrence::of(const Problem& problem) {
  try {
    return Restater(problem).run();
  } catch (const NotARecurrence&) {
    return std::nullopt;
  }
}

}  // namespace ferry::core
