#include "compile/passes/overlap.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace ferry::core {
namespace {

/// The place of the first start that waits for something; `none` if no start does.
using Deadline = size_t;
constexpr Deadline none = SIZE_MAX;

/// Of the groups that come later, and read or write one buffer.
struct Deadlines {
  Deadline readers = none, writers = none;
};

bool starts_collective(const Group& group) {
  const auto* half = std::get_if<Collective>(&group.root);
  return half != nullptr && !half->finishes;
}

}  // namespace

std::vector<Group> with_collectives_early(std::vector<Group> groups) {
  if (std::none_of(groups.begin(), groups.end(), starts_collective)) return groups;

  std::unordered_map<int, Deadlines> later;
  std::map<std::pair<Deadline, size_t>, Group*> by_deadline;
  for (size_t place = groups.size(); place-- > 0;) {
    Group& group = groups[place];
    const std::vector<Access> reads = group.reads();
    const std::vector<Access> writes = group.all_writes();
    Deadline own = starts_collective(group) ? place : none;
    for (const Access& read : reads) own = std::min(own, later[read.buffer].writers);
    for (const Access& write : writes) {
      own = std::min({own, later[write.buffer].readers, later[write.buffer].writers});
    }
    const auto tighten = [own](Deadline& deadline) { deadline = std::min(deadline, own); };
    for (const Access& read : reads) tighten(later[read.buffer].readers);
    for (const Access& write : writes) tighten(later[write.buffer].writers);
    by_deadline[{own, place}] = &group;
  }

  std::vector<Group> ordered;
  ordered.reserve(groups.size());
  for (const auto& entry : by_deadline) ordered.push_back(std::move(*entry.second));
  return ordered;
}

}  // namespace ferry::core
