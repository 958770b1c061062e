#include "ferry/settings.hpp"

#include "base/disk_cache.hpp"
#include "base/format.hpp"
#include "base/parallel.hpp"
#include "platform/environment.hpp"
#include "tensor/data.hpp"

namespace ferry {
namespace {

std::atomic<bool> allows_tf32 = false;
std::atomic<bool> is_deterministic = false;
std::atomic<int64_t> workspace_limit = core::Demands{}.workspace_limit;

}  // namespace

void set_allow_tf32(bool allow) { allows_tf32 = allow; }

void set_deterministic(bool deterministic) { is_deterministic = deterministic; }

void set_workspace_limit(int64_t bytes) {
  if (bytes < 0) throw Error(fmt::format("A workspace limit is 0 bytes or more, not {}.", bytes));
  workspace_limit = bytes;
}

core::Demands current_demands() {
  return {.allow_tf32 = allows_tf32,
          .deterministic = is_deterministic,
          .workspace_limit = workspace_limit};
}

void set_threads(int count) {
  // OpenMP ends the process if it cannot start a thread.
  constexpr int most = 4096;
  if (count < 0 || count > most) {
    throw Error(fmt::format("A number of threads is from 1 to {}, or 0 for the default, not {}.",
                            most, count));
  }
  core::set_thread_count(count);
}

void set_cache_folder(const std::string& folder) { core::set_cache_folder(folder); }

void set_warning_handler(std::function<void(const std::string&)> handler) {
  core::set_warning_handler(std::move(handler));
}

}  // namespace ferry
