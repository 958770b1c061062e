#pragma once

#include <string>

#include "evaluation.hpp"
#include "ferry/checkpoint.hpp"
#include "ferry/distributed.hpp"

namespace ferry::cli {

/// The processes that train together; without a launcher, just this one. The leader, rank 0, is
/// the one that prints and saves. All of them call the functions after `own_signal` together.
class Crew {
 public:
  Crew();

  const Ranks& ranks() const { return ranks_; }
  bool is_leader() const { return ranks_.rank() == 0; }
  /// The SIGINT or SIGTERM that this process has had, or 0.
  int own_signal() const { return signals_.received(); }

  /// One that any of them has had, or 0, so that all stop after the same batch.
  int stop_signal() const;
  std::string leaders(const std::string& text) const;
  /// Throws on a rank whose text is not the leader's. `what` completes "They differ in ...".
  void require_same(const std::string& text, const std::string& what) const;
  /// Appends the verdicts on each rank's share of a batch, in the order of the samples.
  void gather(const Verdicts& own, Verdicts& all) const;

 private:
  Ranks ranks_;
  StopSignals signals_;
};

}  // namespace ferry::cli
