#include "compile/passes/horizontal_fusion.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace ferry::core {
namespace {

bool share_a_buffer(const std::vector<Access>& some, const std::vector<Access>& others) {
  return std::any_of(some.begin(), some.end(), [&](const Access& one) {
    return std::any_of(others.begin(), others.end(),
                       [&](const Access& other) { return one.buffer == other.buffer; });
  });
}

bool concatenates_bytes(const Group& group) {
  return std::holds_alternative<Concatenate>(group.root) && group.prologues.size() > 1 &&
         group.epilogue.shape.rank() == 1 && group.writes.size() == 1 &&
         group.epilogue.expr.is_just(ScalarOp::root) && group.writes[0].operand.dtype == DType::u8;
}

bool takes_maximum_of(const Group& group, const Access& vector) {
  const auto* reduction = std::get_if<Reduction>(&group.root);
  return reduction != nullptr && reduction->reducers == std::vector{Reducer::max} &&
         group.fused_groups.empty() && group.epilogue.shape.elements() == 1 &&
         group.prologues[0].expr.is_just(ScalarOp::input) && group.prologues[0].reads[0] == vector;
}

void join_maxima(std::vector<Group>& groups) {
  std::unordered_map<int, int> reads_of;
  for (const Group& group : groups) {
    for (const Access& read : group.reads()) ++reads_of[read.buffer];
  }
  for (auto joining = groups.begin(); joining != groups.end(); ++joining) {
    if (!concatenates_bytes(*joining) || reads_of[joining->writes[0].buffer] != 1) continue;
    const std::vector<Access> inputs = joining->reads();
    for (auto later = joining + 1; later != groups.end(); ++later) {
      if (takes_maximum_of(*later, joining->writes[0]) &&
          later->is_invariant == joining->is_invariant) {
        later->prologues = joining->prologues;
        joining->writes.clear();
        break;
      }
      if (share_a_buffer(later->all_writes(), inputs)) break;
    }
  }
}

/// A tiny one that reads nothing of this call's, as a rule's factors and the casts of small
/// weights do not, can run at any time.
void hoist_tiny_groups(std::vector<Group>& groups, size_t most_buffers) {
  constexpr int64_t tiny_elements = 1 << 17;
  std::set<int> written;
  Group* first = nullptr;
  for (Group& group : groups) {
    if (group.is_invariant) continue;
    const auto is_written = [&](const Access& read) { return written.contains(read.buffer); };
    const bool is_free = std::ranges::none_of(group.epilogue.reads, is_written);
    for (const Access& write : group.all_writes()) written.insert(write.buffer);
    if (!std::holds_alternative<Elementwise>(group.root) || !group.overwritten.empty() ||
        !group.fused_groups.empty() || group.epilogue.shape.elements() > tiny_elements) {
      continue;
    }
    if (first == nullptr) {
      first = &group;
    } else if (is_free && first->bindings().size() + group.bindings().size() <= most_buffers) {
      first->fused_groups.push_back(std::exchange(group, {}));
    }
  }
}

/// Groups that need no order among themselves.
struct Batch {
  Group whole;
  size_t buffers;
  std::set<int> read = {}, written = {};

  void note(const Group& group) {
    for (const Access& access : group.epilogue.reads) read.insert(access.buffer);
    for (const Access& access : group.writes) written.insert(access.buffer);
  }
  bool must_precede(const Group& group) const {
    const auto is_written = [&](const Access& access) { return written.contains(access.buffer); };
    const auto is_used = [&](const Access& access) {
      return is_written(access) || read.contains(access.buffer);
    };
    return std::ranges::any_of(group.epilogue.reads, is_written) ||
           std::ranges::any_of(group.writes, is_used);
  }
};

/// Puts it in the earliest batch that has room, after all that it has to follow.
void add_to_batches(std::vector<Batch>& batches, Group group, size_t most_buffers) {
  const size_t buffers = group.bindings().size();
  size_t place = batches.size();
  while (place > 0 && !batches[place - 1].must_precede(group)) --place;
  while (place < batches.size() && batches[place].buffers + buffers > most_buffers) ++place;
  if (place == batches.size()) {
    Batch& batch = batches.emplace_back(Batch{std::move(group), buffers});
    return batch.note(batch.whole);
  }
  batches[place].buffers += buffers;
  batches[place].note(group);
  batches[place].whole.fused_groups.push_back(std::move(group));
}

}  // namespace

std::vector<Group> fused_horizontally(std::vector<Group> groups, const GpuTarget& target) {
  const size_t most_buffers = target.max_buffer_arguments;
  hoist_tiny_groups(groups, most_buffers);
  join_maxima(groups);
  std::erase_if(groups, [](const Group& group) { return group.writes.empty(); });
  std::vector<Group> result;
  std::vector<Batch> batches;
  const auto close_batches = [&] {
    for (Batch& batch : batches) result.push_back(std::move(batch.whole));
    batches.clear();
  };
  for (Group& group : groups) {
    if (std::holds_alternative<Elementwise>(group.root) && !group.overwritten.empty()) {
      add_to_batches(batches, std::move(group), most_buffers);
    } else {
      close_batches();
      result.push_back(std::move(group));
    }
  }
  close_batches();
  return result;
}

}  // namespace ferry::core
