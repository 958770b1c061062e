#include "distributed/cores.hpp"

#include <algorithm>

#include "base/parallel.hpp"
#include "distributed/binding.hpp"
#include "platform/environment.hpp"
#include "platform/limits/cores.hpp"
#include "platform/process/affinity.hpp"

namespace ferry {
namespace {

using core::Communicator;
using core::environment;

constexpr const char* intent = "joins the job";
constexpr int most_cores = core::CoreSet().size();

/// For each core, how many of this machine's ranks may run on it.
std::vector<int32_t> count_users(Communicator& ranks, const core::CoreSet& own) {
  std::vector<int32_t> users(most_cores);
  for (int core = 0; core < most_cores; ++core) users[core] = own[core] ? 1 : 0;
  ranks.exchange({core::Exchange::Kind::sum, DType::i32, most_cores, 0, intent}, users.data(),
                 Communicator::Among::machine);
  return users;
}

/// By default mpirun binds each of two ranks to a single core. Where its default leaves cores idle,
/// the ranks take all that it has itself.
void undo_wasteful_binding(Communicator& ranks) {
  const std::vector<int32_t> users = count_users(ranks, core::own_cores());
  const auto in_use = std::ranges::count_if(users, [](int32_t count) { return count > 0; });
  const Binding binding = find_binding();
  // Only the ranks on mpirun's own machine can read its command line.
  int32_t was_asked_for = binding.was_asked_for ? 1 : 0;
  ranks.exchange({core::Exchange::Kind::max, DType::i32, 1, 0, intent}, &was_asked_for);
  if (was_asked_for == 0 && in_use < static_cast<int>(binding.offered.count())) {
    core::bind_to_cores(binding.offered);
  }
}

}  // namespace

int take_share_of_cores(Communicator& ranks) {
  undo_wasteful_binding(ranks);
  const core::CoreSet own = core::own_cores();
  const std::vector<int32_t> users = count_users(ranks, own);
  // The sliver keeps thirds that add up to just under a whole from being rounded down.
  double share = 1e-6;
  for (int core = 0; core < most_cores; ++core) {
    if (own[core]) share += 1.0 / users[core];
  }
  // The machine's ranks are in one container, and divide its quota as they do its cores.
  const double in_use = std::ranges::count_if(users, [](int32_t count) { return count > 0; });
  share *= std::min(1.0, core::cores_in_quota() / in_use);
  const int cores = std::max(1, static_cast<int>(share));
  if (environment("OMP_NUM_THREADS").empty()) core::suggest_thread_count(cores);
  return cores;
}

}  // namespace ferry
