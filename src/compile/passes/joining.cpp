#include "compile/passes/joining.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/lists.hpp"
#include "compile/passes/family.hpp"
#include "compile/passes/merging.hpp"

namespace ferry::core {
namespace {

/// The copies of weights may take one part in so many of the memory.
constexpr int64_t share_of_memory = 128;
/// In elements, so that each product's columns start where vectors can be read.
constexpr int64_t alignment = 8;

/// Where a matrix now lies among the columns of a wider one.
struct Move {
  int buffer;
  int64_t columns, first, all;

  /// Nothing if one axis goes over several rows and also along them.
  std::optional<Layout> applied_to(Layout layout) const {
    int64_t lowest = layout.offset % columns, highest = lowest;
    layout.offset = layout.offset / columns * all + first + lowest;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      int64_t& stride = layout.strides[axis];
      if (stride % columns == 0) {
        stride = stride / columns * all;
      } else {
        (stride < 0 ? lowest : highest) += stride * (layout.shape[axis] - 1);
      }
    }
    return lowest >= 0 && highest < columns ? std::optional(layout) : std::nullopt;
  }
};

int64_t copied_bytes(const Family& family) {
  if (family.weights_in_place()) return 0;
  int64_t bytes = 0;
  for (const Group& product : family.members()) {
    const Formula& weights = product.prologues[1];
    bytes += weights.shape.elements() * size_of(weights.expr.dtype());
  }
  return bytes;
}

class Joiner {
 public:
  Joiner(std::vector<Group> groups, const Graph& graph)
      : groups_(std::move(groups)),
        graph_(graph),
        next_buffer_(static_cast<int>(graph.nodes().size() + graph.outputs().size())) {
    for (size_t number = 0; number < groups_.size(); ++number) {
      const Group& group = groups_[number];
      for (const Access& read : group.reads()) readers_[read.buffer].insert(number);
      for (const Access& write : group.all_writes()) {
        writers_[write.buffer].insert(number);
        next_buffer_ = std::max(next_buffer_, write.buffer + 1);
        if (group.is_invariant) {
          invariant_buffers_.insert(write.buffer);
        } else {
          invariant_buffers_.erase(write.buffer);
        }
      }
    }
  }

  std::vector<Group> run(int64_t most_copied_bytes) {
    // Like layers are all joined or none is, so that they still share their kernels.
    std::map<int64_t, std::vector<std::pair<size_t, Family>>> by_bytes;
    for (const std::vector<size_t>& kin : kinships()) {
      std::vector<Group> products;
      products.reserve(kin.size());
      for (const size_t number : kin) products.push_back(groups_[number]);
      const Family family(products,
                          [&](int buffer) { return invariant_buffers_.contains(buffer); });
      if (family.members().size() > 1) by_bytes[copied_bytes(family)].emplace_back(kin[0], family);
    }
    int64_t copied = 0;
    for (const auto& [bytes, families] : by_bytes) {
      copied += bytes * std::ssize(families);
      if (copied > most_copied_bytes) break;
      for (const auto& [place, family] : families) join(family, place);
    }
    return in_order();
  }

 private:
  bool may_join(const Group& group) {
    const auto* op = std::get_if<Convolution>(&group.root);
    const bool is_product = op != nullptr ? op->direction == Direction::forward && op->groups == 1
                                          : std::holds_alternative<Matmul>(group.root) &&
                                                group.prologues[0].shape.rank() == 2;
    if (!is_product || group.is_invariant || group.side || group.writes.size() != 1 ||
        !group.prologues[0].expr.is_just(ScalarOp::input) ||
        !group.prologues[1].expr.is_just(ScalarOp::input) || !group.prologues[1].is_invariant ||
        columns_of(group) % alignment != 0) {
      return false;
    }
    const Access& write = group.writes[0];
    const bool is_in_arena =
        write.buffer < std::ssize(graph_.nodes()) && graph_.nodes()[write.buffer].primitive;
    return is_in_arena && writers_[write.buffer].size() == 1 && writes_rows(group) &&
           std::ranges::all_of(readers_[write.buffer],
                               [&](size_t reader) { return can_follow(groups_[reader], group); });
  }

  /// Could it still find the product's results, if their rows were further apart?
  static bool can_follow(const Group& reader, const Group& product) {
    const Move move{product.writes[0].buffer, columns_of(product), 0, columns_of(product)};
    const bool updates_them = std::holds_alternative<SliceUpdate>(reader.root) &&
                              reader.prologues[0].reads[0].buffer == move.buffer;
    return takes_any_strides(reader.root) && !updates_them &&
           std::ranges::all_of(reader.reads(), [&](const Access& read) {
             return read.buffer != move.buffer || move.applied_to(read.operand.layout);
           });
  }

  /// Is all that it reads there already at an earlier place?
  bool can_run_at(size_t place, size_t number) {
    return std::ranges::all_of(groups_[number].reads(), [&](const Access& read) {
      const std::set<size_t>& writers = writers_[read.buffer];
      return writers.lower_bound(place) == writers.lower_bound(number);
    });
  }

  /// Lists of like products that could all run in their first one's place.
  std::vector<std::vector<size_t>> kinships() {
    std::vector<std::vector<size_t>> all;
    std::unordered_map<std::string, size_t> latest;
    for (size_t number = 0; number < groups_.size(); ++number) {
      if (!may_join(groups_[number])) continue;
      const auto [known, is_new] = latest.try_emplace(kinship_of(groups_[number]), all.size());
      if (!is_new && !can_run_at(all[known->second][0], number)) known->second = all.size();
      if (known->second == all.size()) all.emplace_back();
      all[known->second].push_back(number);
    }
    std::erase_if(all, [](const std::vector<size_t>& kin) { return kin.size() < 2; });
    return all;
  }

  void join(const Family& family, size_t place) {
    extend(prepacking_, family.joined(next_buffer_));
    const Group& whole = joined_[place] = prepacking_.back();
    prepacking_.pop_back();
    int64_t first = 0;
    for (const Group& product : family.members()) {
      moves_[product.writes[0].buffer] = {whole.writes[0].buffer, columns_of(product), first,
                                          columns_of(whole)};
      first += columns_of(product);
    }
  }

  std::vector<Group> in_order() {
    std::vector<Group> result;
    for (size_t place = 0; place < groups_.size(); ++place) {
      Group& group = groups_[place];
      if (!group.is_invariant) extend(result, std::exchange(prepacking_, {}));
      if (joined_.contains(place)) result.push_back(std::move(joined_[place]));
      if (!moves_.contains(group.writes[0].buffer)) result.push_back(std::move(group));
    }
    for (Group& group : result) {
      Group::for_each_access(group, [&](Access& access, Group::Use) {
        const auto move = moves_.find(access.buffer);
        if (move == moves_.end()) return;
        access.buffer = move->second.buffer;
        if (!access.operand.is_iota)
          access = relaid(access, *move->second.applied_to(access.operand.layout));
      });
    }
    return result;
  }

  std::vector<Group> groups_;
  const Graph& graph_;
  int next_buffer_;
  std::set<int> invariant_buffers_ = invariant_sources(graph_);
  std::unordered_map<int, std::set<size_t>> readers_, writers_;  ///< Places, by buffer.
  std::vector<Group> prepacking_;
  std::unordered_map<size_t, Group> joined_;  ///< By the place where each is to run.
  std::unordered_map<int, Move> moves_;       ///< By the buffer that the results were in.
};

}  // namespace

std::vector<Group> with_products_joined(std::vector<Group> groups, const Graph& graph,
                                        int64_t memory_bytes) {
  return Joiner(std::move(groups), graph).run(memory_bytes / share_of_memory);
}

}  // namespace ferry::core
