#include "tensor/located.hpp"

#include <map>
#include <mutex>

#include "platform/forks.hpp"

namespace ferry {
namespace {

struct Registry {
  /// A child of fork must not inherit the lock from a thread that it does not have.
  std::mutex& mutex = core::mutex_held_across_forks();
  std::map<uintptr_t, const std::type_info*> types;
};

/// Never destroyed, since models may be static too.
Registry& registry() {
  static Registry& only = *new Registry;
  return only;
}

}  // namespace

void detail::note_location(const void* object, const std::type_info& type) {
  const std::lock_guard lock(registry().mutex);
  registry().types[reinterpret_cast<uintptr_t>(object)] = &type;
}

void detail::forget_location(const void* object) noexcept {
  const std::lock_guard lock(registry().mutex);
  registry().types.erase(reinterpret_cast<uintptr_t>(object));
}

std::vector<Location> locations_within(uintptr_t start, uintptr_t end) {
  const std::lock_guard lock(registry().mutex);
  const auto& types = registry().types;
  std::vector<Location> found;
  for (auto at = types.lower_bound(start); at != types.end() && at->first < end; ++at) {
    found.push_back({at->first, at->second});
  }
  return found;
}

}  // namespace ferry
