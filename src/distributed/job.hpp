#pragma once

#include <map>

#include "distributed/routes.hpp"
#include "ferry/cell.hpp"
#include "ferry/distributed.hpp"
#include "platform/process/processes.hpp"

namespace ferry {

using detail::Job;

/// What is behind a Ranks that a launcher has started: exchanges of tensors, eager or traced.
class detail::Job {
 public:
  explicit Job(core::Communicator& ranks);

  const core::Communicator& ranks() const { return ranks_; }
  int cores() const { return cores_; }
  const std::string& transport(core::Backend& device) { return link_of(device).route.name; }
  /// Is the device of the same model on all the ranks?
  bool is_uniform(core::Backend& device) { return link_of(device).is_uniform; }

  /// Starts an exchange of each vector, in order, and then finishes them all. The vectors are on
  /// one device, and none is empty. Ranks whose `intent` differs end the job.
  std::vector<Tensor> exchange(std::vector<Tensor> vectors, core::Exchange::Kind kind,
                               const std::string& intent, int root = 0);
  /// Do all the ranks give the same text?
  bool all_agree_on(const std::string& text, const std::string& intent);

  void leave();
  void abandon();

 private:
  struct Link {
    Route route;
    /// Each traced exchange reads it and sets it. That keeps a plan's exchanges in the program's
    /// order, and keeps one whose result this rank has no use for.
    State turn;
    bool is_uniform;
  };

  Link& link_of(core::Backend& device);
  void require_running() const;

  core::Communicator& ranks_;
  int cores_;
  std::map<core::Backend*, Link> links_;
  bool has_ended_ = false;
  /// A forked child has a copy of this object, but is no rank.
  core::ProcessId process_ = core::this_process();
};

/// A few characters that stand for the key in an intent.
std::string fingerprint(const core::Key& key);

}  // namespace ferry
