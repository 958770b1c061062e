#include "compile/passes/ordering.hpp"

#include <queue>
#include <unordered_set>
#include <utility>

namespace ferry::core {

int Ordering::add_step() {
  steps_.emplace_back();
  return static_cast<int>(steps_.size()) - 1;
}

void Ordering::require(int earlier, int later) {
  if (earlier == later) return;
  steps_[later].before.insert(earlier);
  steps_[earlier].after.insert(later);
  std::vector<std::pair<int, int>> edges = {{earlier, later}};
  while (!edges.empty()) {
    const auto [from, to] = edges.back();
    edges.pop_back();
    if (steps_[to].depth > steps_[from].depth) continue;
    steps_[to].depth = steps_[from].depth + 1;
    for (const int next : steps_[to].after) edges.emplace_back(to, next);
  }
}

bool Ordering::precedes_indirectly(int earlier, int later, std::size_t most_steps) const {
  std::unordered_set<int> seen;
  std::vector<int> pending = {later};
  while (!pending.empty()) {
    if (seen.size() > most_steps) return true;
    const int step = pending.back();
    pending.pop_back();
    for (const int previous : steps_[step].before) {
      if (previous == earlier && step != later) return true;
      if (steps_[previous].depth > steps_[earlier].depth && seen.insert(previous).second) {
        pending.push_back(previous);
      }
    }
  }
  return false;
}

bool Ordering::precedes(int earlier, int later) const {
  return steps_[later].before.contains(earlier) ||
         precedes_indirectly(earlier, later, steps_.size());
}

bool Ordering::are_separated(int a, int b) const {
  constexpr std::size_t most_steps = 256;
  return precedes_indirectly(a, b, most_steps) || precedes_indirectly(b, a, most_steps);
}

void Ordering::join(int kept, int absorbed) {
  const Step old = std::exchange(steps_[absorbed], {.absorbed = true});
  for (const int step : old.before) steps_[step].after.erase(absorbed);
  for (const int step : old.after) steps_[step].before.erase(absorbed);
  for (const int step : old.before) require(step, kept);
  for (const int step : old.after) require(kept, step);
}

std::vector<int> Ordering::sequence() const {
  std::vector<std::size_t> waits_for(steps_.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    waits_for[step] = steps_[step].before.size();
    if (waits_for[step] == 0 && !steps_[step].absorbed) ready.push(static_cast<int>(step));
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int next : steps_[order.back()].after) {
      if (--waits_for[next] == 0) ready.push(next);
    }
  }
  return order;
}

}  // namespace ferry::core
