#include "compile/invariants.hpp"

#include <unordered_map>
#include <utility>

#include "platform/forks.hpp"

namespace ferry::core {

std::vector<std::shared_ptr<Invariant>> Invariant::shared(std::span<const Request> requests) {
  static std::mutex mutex;
  static auto& all = *new std::unordered_map<uint64_t, std::weak_ptr<Invariant>>;
  const Lock lock(mutex);
  std::vector<std::shared_ptr<Invariant>> found;
  bool any_is_new = false;
  for (const Request& request : requests) {
    std::weak_ptr<Invariant>& known = all[request.identity];
    if (found.emplace_back(known.lock())) continue;
    known = found.back() = std::make_shared<Invariant>();
    found.back()->owner_ = request.owner;
    found.back()->has_owner_ = request.has_owner;
    any_is_new = true;
  }
  if (!any_is_new) return found;
  // New weights may be replacing old ones, which the plans for other sizes still refer to.
  std::erase_if(all, [](const auto& entry) {
    const std::shared_ptr<Invariant> invariant = entry.second.lock();
    if (!invariant || !invariant->has_owner_ || !invariant->owner_.expired()) return !invariant;
    invariant->publish(nullptr, 0);
    return true;
  });
  return found;
}

Memory Invariant::borrow(Backend& device, int64_t bytes, uint64_t version, bool& is_stale) {
  {
    const Lock lock(mutex_);
    // A copy, unlike use_count() alone, synchronises with the threads that dropped theirs.
    Memory memory = memory_;
    is_stale = !memory || version_ != version;
    if (!is_stale) return memory;
    memory_ = nullptr;
    if (memory.use_count() == 1) return memory;
  }
  return device.pool().allocate(bytes);
}

void Invariant::publish(const Memory& memory, uint64_t version) {
  const Lock lock(mutex_);
  memory_ = memory;
  version_ = version;
}

}  // namespace ferry::core
