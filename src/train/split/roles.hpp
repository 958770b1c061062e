#pragma once

// Deciding which samples are learnt, which choose the best epoch, and which give the score.

#include "data/files/sources.hpp"
#include "train/split/ledger.hpp"

namespace ferry::runs {

/// The samples of a training set, and then those of a test set if there is one.
struct MarkedSamples {
  std::vector<SampleMark> marks;
  int64_t in_training_set = 0;
  double coincidence = 0;  ///< As in Fingerprints.
};

/// Either may be null.
MarkedSamples mark_samples(const Part* train, const Part* test, const Preprocessing& preprocessing);

/// Has the test set just the samples of the training set?
bool tests_on_training_set(const MarkedSamples& samples);

struct RoleOptions {
  Indices strata = {};  ///< For each sample of the training set.
  uint64_t seed = 0;
  bool validates = true;
};

/// Samples that `earlier` lists keep their roles, and the others are shared out. Nothing is tested
/// that is learnt, or has been, or is a copy of such a sample. A role may be left without samples.
std::vector<Role> assign_roles(const MarkedSamples& samples, const Ledger& earlier,
                               const RoleOptions& options);

/// `earlier`, and the training set's samples in those roles.
Ledger ledger_after(const MarkedSamples& samples, const std::vector<Role>& roles,
                    const Ledger& earlier);

}  // namespace ferry::runs
