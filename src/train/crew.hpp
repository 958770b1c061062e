#pragma once

#include <string>

#include "train/scoring/evaluation.hpp"

namespace ferry::runs {

/// The processes that train together; without a launcher, just this one. The leader, rank 0, is
/// the one that reports and saves. All of them call the functions after `note` together.
class Crew {
 public:
  Crew(const Ranks& ranks, const RunCallbacks& callbacks) : ranks_(ranks), callbacks_(callbacks) {}

  const Ranks& ranks() const { return ranks_; }
  bool is_leader() const { return ranks_.rank() == 0; }
  /// The leader calls it, if it is set.
  template <class News>
  void tell(std::function<void(const News&)> RunCallbacks::*callback, const News& news) const {
    if (is_leader() && callbacks_.*callback) (callbacks_.*callback)(news);
  }
  void note(const std::string& text) const;

  /// Has any of them been asked to? So all stop after the same batch.
  bool should_stop() const;
  std::string leaders(const std::string& text) const;
  /// Throws on a rank whose text is not the leader's. `what` completes "They differ in ...".
  void require_same(const std::string& text, const std::string& what) const;
  /// Appends the verdicts on each rank's share of a batch, in the order of the samples.
  void gather(const Verdicts& own, Verdicts& all) const;

 private:
  const Ranks& ranks_;
  const RunCallbacks& callbacks_;
};

}  // namespace ferry::runs
