#include "compile/passes/fusion.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "base/lists.hpp"
#include "compile/passes/finer_axes.hpp"
#include "compile/passes/inlining.hpp"
#include "compile/passes/merging.hpp"
#include "compile/passes/ordering.hpp"

namespace ferry::core {
namespace {

// A kernel this small costs only its launch, so it is worth merging even with unrelated work.
constexpr int64_t tiny_elements = 4096;
// How far back to look for partners, which keeps fusion linear in the size of the graph.
constexpr size_t recent_partners = 8;

/// Quantised weights that were kept as reals would no longer be small.
bool dequantises(const Group& group) {
  return is_floating(group.writes[0].operand.dtype) &&
         std::ranges::any_of(group.reads(), [](const Access& read) {
           return read.operand.dtype == DType::u8 || read.operand.dtype == DType::i8;
         });
}

class Fuser {
 public:
  Fuser(const Graph& graph, Recipes& recipes, const GpuTarget* target)
      : graph_(graph),
        target_(target),
        cuts_axes_(target != nullptr && recipes.are_sizes_fixed()),
        next_buffer_(static_cast<int>(graph.nodes().size() + graph.outputs().size())) {
    if (target != nullptr) find_joins_to_redo();
    for (Group& group : inline_graph(graph, recipes, target != nullptr))
      add_group(with_invariance(std::move(group)));
  }

  std::vector<Group> run() {
    for (size_t number = 0; number < groups_.size(); ++number) {
      if (!groups_[number].overwritten.empty()) update_in_place(static_cast<int>(number));
    }
    for (size_t number = 0, count = groups_.size(); number < count; ++number) {
      if (!groups_[number].overwritten.empty()) order_overwrite(static_cast<int>(number));
    }
    home_.resize(groups_.size());
    std::iota(home_.begin(), home_.end(), 0);
    // These would merge with each other, and so tie together the chains that each could join.
    std::set<int> waiting = target_ != nullptr ? sums_beside_rows() : std::set<int>();
    for (int number = 0; number < std::ssize(groups_); ++number) {
      if (!waiting.contains(number)) merge(number);
    }
    drop_needless_writes();
    if (target_ == nullptr) return in_order();
    for (const int number : ordering_.sequence()) {
      if (!waiting.contains(number)) join_a_producer(number);
    }
    std::erase_if(waiting, [&](int number) { return join_a_chain(number); });
    for (const int number : waiting) merge(number);
    for (const int number : waiting) join_a_producer(number);
    put_weight_gradients_first();
    return in_order();
  }

 private:
  /// Nothing reads a weight gradient soon. So it goes before the data gradient of the same
  /// convolution, whose results are then still in L2 for the next kernel.
  void put_weight_gradients_first() {
    const auto goes = [&](int number, Direction direction) {
      const auto* op = std::get_if<Convolution>(&groups_[number].root);
      return op != nullptr && op->direction == direction && !groups_[number].writes.empty();
    };
    for (int number = 0; number < std::ssize(groups_); ++number) {
      if (!goes(number, Direction::weight_gradient)) continue;
      for (const Access& read : groups_[number].prologues[1].reads) {
        for (const int reader : readers_[read.buffer]) {
          const int other = home_of(reader);
          if (goes(other, Direction::data_gradient) && !ordering_.precedes(other, number))
            ordering_.require(number, other);
        }
      }
    }
  }

  /// Weights that are joined for one product would be held twice. Beside a product of many rows,
  /// joining them again costs nothing much, and brings them into L2.
  void find_joins_to_redo() {
    constexpr int64_t many_rows = 4096;
    for (const Node& node : graph_.nodes()) {
      if (node.as<Matmul>() == nullptr ||
          node.result.shape()[node.result.layout.rank() - 2] < many_rows)
        continue;
      if (graph_.nodes()[node.inputs[1]].as<Concatenate>() != nullptr)
        redone_.insert(node.inputs[1]);
    }
  }

  Group with_invariance(Group group) {
    const auto are_invariant = [&](const std::vector<Access>& reads) {
      return std::all_of(reads.begin(), reads.end(), [&](const Access& read) {
        return invariant_buffers_.contains(read.buffer);
      });
    };
    // Other ranks may have changed what this one has not.
    const bool is_shared = std::holds_alternative<Collective>(group.root);
    // Each call has outputs of its own.
    const bool is_output = group.writes[0].buffer >= std::ssize(graph_.nodes());
    group.is_invariant = group.overwritten.empty() && !is_output && !is_shared &&
                         !redone_.contains(group.node) && !dequantises(group) &&
                         are_invariant(group.reads());
    if (group.is_invariant) {
      invariant_buffers_.insert(group.writes[0].buffer);
    } else {
      for (Formula& prologue : group.prologues)
        prologue.is_invariant = are_invariant(prologue.reads);
    }
    return group;
  }

  int add_group(Group group) {
    const int number = ordering_.add_step();
    for (const Access& read : group.reads()) {
      readers_[read.buffer].push_back(number);
      const auto writer = writer_.find(read.buffer);
      if (writer != writer_.end()) ordering_.require(writer->second, number);
    }
    if (group.overwritten.empty()) writer_[group.writes[0].buffer] = number;
    groups_.push_back(std::move(group));
    return number;
  }

  /// The slice updates by which a group's result follows from the source that it overwrites, the
  /// last first. None if it follows in any other way.
  std::vector<int> updates_before(const Group& overwrite) const {
    const Access& target = overwrite.writes[0];
    std::vector<int> updates;
    for (const Formula* value = &overwrite.epilogue;;) {
      if (!value->expr.is_just(ScalarOp::input)) return {};
      const Access& read = value->reads[0];
      if (!assume(are_equal, read.recipe, target.recipe)) return {};
      if (read.buffer == target.buffer) return updates;
      const auto writer = writer_.find(read.buffer);
      if (writer == writer_.end() ||
          !std::holds_alternative<SliceUpdate>(groups_[writer->second].root)) {
        return {};
      }
      updates.push_back(writer->second);
      value = &groups_[writer->second].prologues[0];
    }
  }

  /// Has such updates write straight to the source, if all that read each older value can go first.
  void update_in_place(int number) {
    const std::vector<int> updates = updates_before(groups_[number]);
    if (updates.empty()) return;
    for (const int update : updates) {
      const std::vector<int>& readers = readers_[groups_[update].prologues[0].reads[0].buffer];
      if (std::ranges::count(readers, update) > 1) return;
      for (const int reader : readers) {
        if (reader != update && ordering_.precedes(update, reader)) return;
        ordering_.require(reader, update);
      }
    }
    Group& overwrite = groups_[number];
    for (const int update : updates)
      in_place_[groups_[update].writes[0].buffer] = overwrite.writes[0].buffer;
    std::erase(readers_[overwrite.epilogue.reads[0].buffer], number);
    overwrite.writes.clear();
    overwrite.overwritten.clear();
  }

  /// Puts a group that overwrites a source after all that read it. Where that cannot be, as when
  /// two cells swap, the new value waits in a buffer of its own.
  void order_overwrite(int number) {
    const Access target = groups_[number].writes[0];
    const std::vector<int> readers = readers_[target.buffer];
    const auto waits_for_it = [&](int reader) { return ordering_.precedes(number, reader); };
    if (clobbers_its_input(groups_[number]) ||
        std::any_of(readers.begin(), readers.end(), waits_for_it)) {
      const Access waiting{next_buffer_++, target.operand, target.recipe};
      groups_[number].writes = {waiting};
      groups_[number].overwritten.clear();
      writer_[waiting.buffer] = number;
      number = add_group({.epilogue = plain_formula(waiting),
                          .writes = {target},
                          .overwritten = {target.buffer},
                          .node = groups_[number].node});
    }
    for (const int reader : readers) ordering_.require(reader, number);
  }

  /// The earlier groups that it would gain from joining, the best first: those whose results it
  /// reads, those that read what it reads, and for a tiny one, other tiny ones.
  std::vector<int> partners(int number) {
    const Group& group = groups_[number];
    const bool is_elementwise = group.prologues.empty();
    const int64_t elements =
        (is_elementwise ? group.epilogue : group.prologues[0]).shape.elements();
    std::vector<int> producers;
    std::vector<int> siblings;
    const auto add_recent = [&](const std::vector<int>& list) {
      const auto end = std::lower_bound(list.begin(), list.end(), number);
      const auto count = std::min<size_t>(end - list.begin(), recent_partners);
      for (auto other = end - count; other != end; ++other) {
        if (groups_[home_of(*other)].prologues.empty() == is_elementwise)
          siblings.push_back(home_of(*other));
      }
    };
    for (const Access& read : group.reads()) {
      const auto writer = writer_.find(read.buffer);
      const bool may_be_epilogue =
          is_elementwise || (cuts_axes_ && std::holds_alternative<Concatenate>(group.root));
      if (may_be_epilogue && writer != writer_.end()) producers.push_back(home_of(writer->second));
      if (2 * distinct_elements(read.operand.layout) >= elements) add_recent(readers_[read.buffer]);
    }
    if (is_elementwise && elements <= tiny_elements) {
      add_recent(tiny_[elements]);
      tiny_[elements].push_back(number);
    }
    std::sort(producers.rbegin(), producers.rend());
    extend(producers, siblings);
    return producers;
  }

  void merge(int number) {
    if (groups_[number].writes.empty()) return;
    std::unordered_set<int> tried;
    for (const int partner : partners(number)) {
      if (partner == number || !tried.insert(partner).second) continue;
      const Group &first = groups_[partner], &second = groups_[number];
      if (absorb(partner, number, merged(first, second))) return;
      if (cuts_axes_ && absorb(partner, number, merged_over_finer_axes(first, second))) return;
    }
  }

  /// Makes the group a side reduction of, or fuses it row-wise with, one whose results it reads.
  void join_a_producer(int number) {
    const Group& group = groups_[number];
    if (group.writes.empty() ||
        (!group.prologues.empty() && !std::holds_alternative<Reduction>(group.root)))
      return;
    if (target_->has_tma && sums_columns(group) && join_a_reader(number)) return;
    for (const Access& read : group.reads()) {
      const auto writer = writer_.find(read.buffer);
      if (writer == writer_.end()) continue;
      const int producer = home_of(writer->second);
      const Group& first = groups_[producer];
      if (first.writes.empty()) continue;
      std::optional<Group> both = std::holds_alternative<Reduction>(first.root)
                                      ? fused_row_wise(first, group)
                                      : with_side_reduction(first, group);
      if (absorb(producer, number, std::move(both))) return;
    }
  }

  /// Gives column sums to a GEMM that has their matrix for a factor. That costs less than in the
  /// epilogue of the one that makes it, which has to keep each block to its columns.
  bool join_a_reader(int number) {
    if (groups_[number].prologues[0].reads.size() != 1) return false;
    const std::vector<int>& readers = readers_[groups_[number].prologues[0].reads[0].buffer];
    const auto last = std::span(readers).last(std::min(readers.size(), recent_partners));
    return std::ranges::any_of(last, [&](int reader) {
      const int home = home_of(reader);
      return home != number && !groups_[home].writes.empty() &&
             absorb(home, number, with_sum_of_factor(groups_[home], groups_[number]));
    });
  }

  /// The sums down the columns of matrices like those whose rows are reduced.
  std::set<int> sums_beside_rows() const {
    const auto matrix_of = [](const Group& group) {
      const Shape& shape = group.prologues[0].shape;
      return std::pair(shape.elements(), shape[shape.rank() - 1]);
    };
    std::set<std::pair<int64_t, int64_t>> matrices;
    for (const Group& group : groups_) {
      if (reduces_rows(group)) matrices.insert(matrix_of(group));
    }
    std::set<int> found;
    for (int number = 0; number < std::ssize(groups_); ++number) {
      const Group& group = groups_[number];
      if (sums_columns(group) && !reduces_rows(group) && matrices.contains(matrix_of(group)))
        found.insert(number);
    }
    return found;
  }

  /// Gives column sums to the chain that has the most of their bytes in hand, if that is half.
  bool join_a_chain(int number) {
    if (groups_[number].writes.empty()) return true;
    std::map<int, int64_t> shared;
    int64_t all = 0;
    for (const Access& read : groups_[number].prologues[0].reads) {
      const std::vector<int>& readers = readers_[read.buffer];
      const auto next = std::ranges::lower_bound(readers, number) - readers.begin();
      std::set<int> chains;
      const auto reach = static_cast<ptrdiff_t>(recent_partners);
      for (auto other = std::max<ptrdiff_t>(0, next - reach);
           other < std::min(std::ssize(readers), next + reach); ++other)
        chains.insert(home_of(readers[other]));
      if (writer_.contains(read.buffer)) chains.insert(home_of(writer_[read.buffer]));
      for (const int chain : chains) shared[chain] += read.operand.distinct_bytes();
      all += read.operand.distinct_bytes();
    }
    std::multimap<int64_t, int, std::greater<>> by_bytes;
    for (const auto& [chain, bytes] : shared) {
      if (2 * bytes >= all && reduces_rows(groups_[chain])) by_bytes.emplace(bytes, chain);
    }
    return std::ranges::any_of(by_bytes, [&](const auto& entry) {
      const int chain = entry.second;
      return chain != number && !groups_[chain].writes.empty() &&
             absorb(
                 chain, number,
                 with_column_sums(groups_[chain], groups_[number], target_->max_buffer_arguments));
    });
  }

  /// Puts `both`, if there is one, in the place of the two groups, unless a third has to run
  /// between.
  bool absorb(int kept, int absorbed, std::optional<Group> both) {
    if (!both || ordering_.are_separated(kept, absorbed)) return false;
    groups_[kept] = std::move(*both);
    groups_[absorbed].writes.clear();
    home_[absorbed] = kept;
    ordering_.join(kept, absorbed);
    return true;
  }

  int home_of(int number) const {
    while (home_[number] != number) number = home_[number];
    return number;
  }

  void drop_needless_writes() {
    const std::vector<int> order = ordering_.sequence();
    std::unordered_set<int> needed;
    for (size_t output = 0; output < graph_.outputs().size(); ++output) {
      needed.insert(output_buffer(graph_, output));
    }
    for (const int number : order) {
      for (const Access& read : groups_[number].reads()) needed.insert(read.buffer);
    }
    for (const int number : order) {
      if (groups_[number].writes.empty()) continue;
      groups_[number] = with_needed_writes(std::move(groups_[number]),
                                           [&](int buffer) { return needed.contains(buffer); });
    }
  }

  std::vector<Group> in_order() {
    std::vector<Group> result;
    for (const int number : ordering_.sequence()) {
      if (!groups_[number].writes.empty()) result.push_back(std::move(groups_[number]));
    }
    for (Group& group : result) {
      Group::for_each_access(group, [&](Access& access, Group::Use use) {
        const auto home = in_place_.find(access.buffer);
        if (home == in_place_.end()) return;
        access.buffer = home->second;
        if (use == Group::Use::write) group.overwritten.insert(access.buffer);
      });
    }
    return result;
  }

  const Graph& graph_;
  const GpuTarget* target_;
  bool cuts_axes_;
  int next_buffer_;
  std::vector<Group> groups_;
  Ordering ordering_;
  std::set<int> invariant_buffers_ = invariant_sources(graph_);
  std::unordered_set<int> redone_;       ///< Nodes that could be loop-invariant, but are not to be.
  std::unordered_map<int, int> writer_;  ///< By buffer; sources have none.
  std::unordered_map<int, std::vector<int>> readers_;   ///< By buffer, ascending.
  std::unordered_map<int64_t, std::vector<int>> tiny_;  ///< By their number of elements.
  std::unordered_map<int, int> in_place_;  ///< The source that holds a slice update's result.
  std::vector<int> home_;                  ///< The group that each is now part of.
};

}  // namespace

std::vector<Group> fuse(const Graph& graph, Recipes& recipes, const GpuTarget* target) {
  return Fuser(graph, recipes, target).run();
}

}  // namespace ferry::core
