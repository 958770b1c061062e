#include "compile/passes/merging.hpp"

#include <algorithm>

#include "base/lists.hpp"
#include "ir/attention.hpp"

namespace ferry::core {
namespace {

// OpenCL promises 1024 bytes of arguments, and a buffer takes 16 of them.
constexpr size_t most_buffers = 40;
constexpr size_t most_instructions = 400;
constexpr size_t most_reducers = 6;
/// One block takes a whole row, so long ones must be enough to fill a GPU, and stay in its cache.
constexpr int64_t longest_row = 1 << 18, longest_lone_row = 16384, fewest_long_rows = 128;
/// A thread keeps sums for its share of the columns in registers.
constexpr int64_t most_summed_columns = 4096;
/// For a side reduction to add to a GEMM's reads, as a multiple of the result's bytes.
constexpr int64_t too_many_reads = 4;
/// With less K, the GEMM that could sum its factor may well not be the fastest.
constexpr int64_t shortest_summed_factor = 2048;

using Kind = Recipes::Kind;

/// The group with its epilogue's axes permuted or reshaped.
std::optional<Group> derived_group(Kind kind, const Group& given, Recipe like) {
  std::optional<Formula> epilogue = derived_formula(kind, given.epilogue, like);
  if (!epilogue) return std::nullopt;
  Group group = given;
  group.epilogue = std::move(*epilogue);
  for (Access& write : group.writes) {
    const std::optional<Access> derived = derived_access(kind, write, like);
    if (!derived) return std::nullopt;
    write = *derived;
  }
  return group;
}

/// The group with its epilogue over another shape of as many elements.
std::optional<Group> reshaped(const Group& given, Recipe shape) {
  if (given.epilogue.shape.elements() != shape.shape().elements()) return std::nullopt;
  return derived_group(Kind::reshaped, given, shape);
}

/// An elementwise group over the indices of another, whose result it reads under a permutation. It
/// has to write in that result's memory order, or an epilogue's stores would be scattered.
std::optional<Group> permuted_after(const Group& first, const Group& second) {
  for (const Access& read : second.epilogue.reads) {
    const auto write = std::ranges::find(first.writes, read.buffer, &Access::buffer);
    const auto lies_alike = [&](const Access& own) {
      return own.operand.layout.strides == read.operand.layout.strides;
    };
    if (write == first.writes.end() || !std::ranges::all_of(second.writes, lies_alike)) continue;
    const std::optional<Group> flat =
        reshaped(*derived_group(Kind::sorted, second, read.recipe),
                 *Recipes::derived(Kind::sorted, write->recipe, write->recipe));
    if (flat) return derived_group(Kind::unsorted, *flat, write->recipe);
  }
  return std::nullopt;
}

bool have_one_shape(const Formula& a, const Formula& b) {
  return assume(core::have_one_shape, a.recipe, b.recipe);
}

bool have_as_many_elements(const Layout& a, const Layout& b) {
  return a.shape.elements() == b.shape.elements();
}

bool are_rows_short(const Layout& rows, const Layout& results) {
  const int64_t count = results.shape.elements();
  return rows.shape.elements() / count <=
         (count < fewest_long_rows ? longest_lone_row : longest_row);
}

bool are_columns_few(const Layout& /*rows*/, const Layout& sums) {
  return sums.shape.elements() <= most_summed_columns;
}

bool runs_down_columns(const Layout& matrix, const Layout& /*same*/) {
  return matrix.strides[0] == 1 && matrix.strides[1] > 1;
}

bool runs_along_rows(const Layout& matrix, const Layout& /*same*/) {
  return matrix.strides[1] == 1 && matrix.strides[0] > 1;
}

/// It gives its one input's value, in the same dtype or in f32.
bool only_converts(const Expr& expr) {
  return std::ranges::all_of(expr.code, [](const Instruction& one) {
    return one.op == ScalarOp::input || (one.op == ScalarOp::cast && one.dtype == DType::f32);
  });
}

std::vector<Term> concatenated(std::vector<Term> front, const std::vector<Term>& back) {
  extend(front, back);
  return front;
}

Group with_both_epilogues(Group first, const Group& second, int first_root) {
  FormulaBuilder builder;
  const std::vector<Term> results = builder.splice(first.epilogue);
  for (size_t i = 0; i < results.size(); ++i) {
    // A read of an overwritten source means its old value, wherever it stands.
    if (!first.overwritten.contains(first.writes[i].buffer))
      builder.define(first.writes[i], builder.expr().as_stored(results[i]));
  }
  first.epilogue = builder.finish(
      first.epilogue.recipe, concatenated(results, builder.splice(second.epilogue, first_root)));
  extend(first.writes, second.writes);
  first.overwritten.insert(second.overwritten.begin(), second.overwritten.end());
  return first;
}

std::optional<Group> with_both_reductions(Group first, const Group& second) {
  auto* ours = std::get_if<Reduction>(&first.root);
  const auto* theirs = std::get_if<Reduction>(&second.root);
  if (ours == nullptr || theirs == nullptr || ours->axes != theirs->axes ||
      ours->reducers.size() + theirs->reducers.size() > most_reducers ||
      !have_one_shape(first.prologues[0], second.prologues[0])) {
    return std::nullopt;
  }
  const auto first_root = static_cast<int>(ours->reducers.size());
  extend(ours->reducers, theirs->reducers);
  FormulaBuilder builder;
  const std::vector<Term> results = builder.splice(first.prologues[0]);
  first.prologues[0] = builder.finish(first.prologues[0].recipe,
                                      concatenated(results, builder.splice(second.prologues[0])));
  return with_both_epilogues(std::move(first), second, first_root);
}

/// A sum of all but the last axis is the same over any shape with that last axis, as a dense
/// layer's product has for a batch of sequences.
void reshape_column_sums(Group& group, Recipe like) {
  const Shape& shape = like.shape();
  auto* reduction = std::get_if<Reduction>(&group.root);
  if (reduction == nullptr || shape.rank() < 2) return;
  const Shape& own = group.prologues[0].shape;
  const int64_t columns = shape[shape.rank() - 1];
  if (own.rank() == 0 || own.elements() != shape.elements() || own[own.rank() - 1] != columns ||
      reduction->axes != row_major_order(own.rank() - 1))
    return;
  // Reshaping the results is what holds the two last axes to one size.
  const std::optional<Formula> prologue = derived_formula(Kind::reshaped, group.prologues[0], like);
  std::optional<Group> result = reshaped(group, *Recipes::derived(Kind::columns, like, like));
  if (!prologue || !result || !assume(have_as_many_elements, group.prologues[0].recipe, like))
    return;
  result->prologues = {*prologue};
  std::get<Reduction>(result->root).axes = row_major_order(shape.rank() - 1);
  group = std::move(*result);
}

/// Other rows belong to other blocks, which may not have written them yet.
bool keeps_to_its_row(const Group& follower, const Group& chain) {
  for (const Access& write : chain.all_writes()) {
    for (const Access& read : follower.reads()) {
      if (read.buffer == write.buffer &&
          !assume(have_one_place_for_each_index, read.recipe, write.recipe))
        return false;
    }
  }
  return true;
}

bool reads_any(const std::vector<Access>& reads, const std::vector<Access>& writes) {
  return std::ranges::find_first_of(reads, writes, {}, &Access::buffer, &Access::buffer) !=
         reads.end();
}

bool reads_buffer(const Formula& formula, int buffer) {
  return std::any_of(formula.reads.begin(), formula.reads.end(),
                     [&](const Access& read) { return read.buffer == buffer; });
}

}  // namespace

bool reduces_rows(const Group& group) {
  const auto* reduction = std::get_if<Reduction>(&group.root);
  if (reduction == nullptr || reduction->axes.rank() != 1) return false;
  const Problem problem = group.problem();
  const Operand* input = dominant_operand(problem.prologues[0].inputs);
  return input != nullptr && input->layout.strides[reduction->axes[0]] == 1 &&
         assume(are_rows_short, group.prologues[0].recipe, group.epilogue.recipe);
}

bool sums_columns(const Group& group) {
  const auto* reduction = std::get_if<Reduction>(&group.root);
  if (reduction == nullptr || !group.fused_groups.empty()) return false;
  const Formula& terms = group.prologues[0];
  for (int part = 0; part < std::ssize(reduction->reducers); ++part) {
    const Reducer reducer = reduction->reducers[part];
    if ((reducer != Reducer::sum && reducer != Reducer::mean) ||
        compute_type(terms.expr.dtype(part)) != DType::f32)
      return false;
  }
  return terms.shape.rank() > 1 && reduction->axes == row_major_order(terms.shape.rank() - 1);
}

bool takes_any_strides(const FusionRoot& root) {
  if (const auto* composite = std::get_if<Composite>(&root))
    return composite->name == Attention::forward || composite->name == Attention::backward;
  return !std::holds_alternative<Scan>(root) && !std::holds_alternative<Collective>(root);
}

bool clobbers_its_input(const Group& group) {
  for (const Access& write : group.writes) {
    for (const Formula& prologue : group.prologues) {
      if (reads_buffer(prologue, write.buffer)) return true;
    }
    for (const Access& read : group.epilogue.reads) {
      if (read.buffer == write.buffer && read != write) return true;
    }
  }
  return false;
}

std::optional<Group> merged(const Group& first, const Group& second) {
  if (first.is_invariant != second.is_invariant || first.side || first.is_chain())
    return std::nullopt;
  // These leave much of their results untouched.
  if (std::holds_alternative<SliceUpdate>(first.root) || std::holds_alternative<Scan>(first.root))
    return std::nullopt;
  const auto* composite = std::get_if<Composite>(&first.root);
  if (composite != nullptr && !composite->parts.empty()) return std::nullopt;
  std::optional<Group> both;
  if (!std::holds_alternative<Elementwise>(second.root)) {
    both = with_both_reductions(first, second);
  } else if (const std::optional<Group> aligned = reshaped(second, first.epilogue.recipe)) {
    both = with_both_epilogues(first, *aligned, 0);
  }
  if (second.prologues.empty() && (!both || clobbers_its_input(*both))) {
    if (const std::optional<Group> aligned = permuted_after(first, second))
      both = with_both_epilogues(first, *aligned, 0);
  }
  if (!both || clobbers_its_input(*both)) return std::nullopt;
  if (both->reads().size() + both->writes.size() > most_buffers) return std::nullopt;
  if (both->epilogue.expr.code.size() > most_instructions) return std::nullopt;
  return both;
}

std::optional<Group> fused_row_wise(Group reduction, const Group& next) {
  const auto* root = std::get_if<Reduction>(&reduction.root);
  if (root == nullptr || !reduces_rows(reduction) || reduction.is_invariant != next.is_invariant ||
      !reduction.overwritten.empty() || !next.overwritten.empty()) {
    return std::nullopt;
  }
  const Formula& rows = reduction.prologues[0];
  std::optional<Group> follower;
  if (std::holds_alternative<Elementwise>(next.root)) follower = reshaped(next, rows.recipe);
  const auto* theirs = std::get_if<Reduction>(&next.root);
  if (theirs != nullptr && theirs->axes == root->axes && have_one_shape(next.prologues[0], rows))
    follower = next;
  if (!follower || !keeps_to_its_row(*follower, reduction)) return std::nullopt;
  reduction.fused_groups.push_back(std::move(*follower));
  if (reduction.bindings().size() > most_buffers) return std::nullopt;
  return reduction;
}

std::optional<Group> with_column_sums(Group chain, Group sums, size_t most_arguments) {
  if (!reduces_rows(chain) || chain.is_invariant != sums.is_invariant ||
      !chain.overwritten.empty() || !sums.overwritten.empty() ||
      reads_any(chain.reads(), sums.writes)) {
    return std::nullopt;
  }
  const Formula& rows = chain.prologues[0];
  reshape_column_sums(sums, rows.recipe);
  if (std::get<Reduction>(chain.root).axes[0] != rows.shape.rank() - 1 || !sums_columns(sums) ||
      !have_one_shape(sums.prologues[0], rows) ||
      !assume(are_columns_few, rows.recipe, sums.epilogue.recipe) ||
      !keeps_to_its_row(sums, chain)) {
    return std::nullopt;
  }
  std::vector<Group>& followers = chain.fused_groups;
  if (!followers.empty() && sums_columns(followers.back())) {
    if (reads_any(sums.reads(), followers.back().writes)) return std::nullopt;
    std::optional<Group> both = merged(followers.back(), sums);
    if (!both) return std::nullopt;
    followers.back() = std::move(*both);
  } else {
    followers.push_back(std::move(sums));
  }
  // One more buffer holds the blocks' sums.
  if (chain.bindings().size() >= most_arguments) return std::nullopt;
  return chain;
}

std::optional<Group> with_side_reduction(Group product, Group reduction) {
  const Problem problem = product.problem();
  if (!problem.multiplies() || problem.epilogue.shape != problem.root_shape()) return std::nullopt;
  reshape_column_sums(reduction, product.epilogue.recipe);
  const auto* root = std::get_if<Reduction>(&reduction.root);
  // No GEMM gathers a sum along its rows, which is better off with what follows it.
  if (root == nullptr || reduces_rows(reduction) || product.side || !product.overwritten.empty() ||
      product.is_invariant != reduction.is_invariant ||
      std::any_of(root->reducers.begin(), root->reducers.end(), picks_an_element) ||
      !have_one_shape(product.epilogue, reduction.prologues[0])) {
    return std::nullopt;
  }
  const auto place_in = [](const std::vector<Access>& accesses, const Access& access) {
    return std::find(accesses.begin(), accesses.end(), access) - accesses.begin();
  };
  Expr elements = reduction.prologues[0].expr;
  int64_t added_bytes = 0;
  for (Instruction& leaf : elements.code) {
    if (leaf.op != ScalarOp::input) continue;
    const Access& read = reduction.prologues[0].reads[leaf.payload];
    leaf.payload = place_in(product.writes, read);
    if (leaf.payload < std::ssize(product.writes)) {
      leaf.op = ScalarOp::root;
      continue;
    }
    leaf.payload = place_in(product.epilogue.reads, read);
    if (leaf.payload < std::ssize(product.epilogue.reads)) continue;
    product.epilogue.reads.push_back(read);
    added_bytes += read.operand.distinct_bytes();
  }
  // The tensor cores idle while an epilogue loads, so a reduction that mostly reads other tensors
  // is faster in a kernel of its own.
  if (added_bytes >= too_many_reads * product.writes[0].operand.distinct_bytes())
    return std::nullopt;
  if (clobbers_its_input(product)) return std::nullopt;
  product.side = {elements, *root, reduction.epilogue, reduction.writes};
  if (product.bindings().size() > most_buffers) return std::nullopt;
  return product;
}

std::optional<Group> with_sum_of_factor(Group product, const Group& sums) {
  if (!std::holds_alternative<Matmul>(product.root) || product.side || !sums_columns(sums) ||
      product.epilogue.shape.rank() != 2 || product.is_invariant != sums.is_invariant ||
      !product.overwritten.empty() || !sums.overwritten.empty() ||
      reads_any(product.reads(), sums.writes) || reads_any(sums.reads(), product.writes) ||
      std::get<Reduction>(sums.root).reducers != std::vector{Reducer::sum} ||
      sums.prologues[0].reads.size() != 1 || !only_converts(sums.prologues[0].expr)) {
    return std::nullopt;
  }
  for (const int factor : {0, 1}) {
    const Formula& matrix = product.prologues[factor];
    if (!matrix.expr.is_just(ScalarOp::input) || !is_half(matrix.expr.dtype()) ||
        matrix.shape[1 - factor] < shortest_summed_factor) {
      continue;
    }
    const Access& read = matrix.reads[0];
    if (read.buffer != sums.prologues[0].reads[0].buffer ||
        !assume(factor == 0 ? runs_down_columns : runs_along_rows, read.recipe, read.recipe)) {
      continue;
    }
    const Access k_first = *derived_access(Kind::sorted, read, read.recipe);
    Group own = sums;
    reshape_column_sums(own, k_first.recipe);
    if (own.prologues[0].reads[0] != k_first) continue;
    Expr elements = own.prologues[0].expr;
    elements.code[0].op = ScalarOp::root;
    product.side = {elements, std::get<Reduction>(own.root), own.epilogue, own.writes, factor};
    return product;
  }
  return std::nullopt;
}

Group with_needed_writes(Group group, const std::function<bool(int buffer)>& is_needed) {
  FormulaBuilder builder;
  const std::vector<Term> all = builder.splice(group.epilogue);
  std::vector<Term> results;
  std::vector<Access> writes;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!is_needed(group.writes[i].buffer)) continue;
    results.push_back(all[i]);
    writes.push_back(group.writes[i]);
  }
  group.epilogue = builder.finish(group.epilogue.recipe, results);
  group.writes = std::move(writes);
  return group;
}

}  // namespace ferry::core
