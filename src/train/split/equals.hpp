#pragma once

#include "train/split/roles.hpp"

namespace ferry::runs {

/// Samples with equal inputs. They are copies of one sample if chance cannot explain them, as when
/// a file was appended twice or a class was oversampled. Otherwise they are samples in their own
/// right.
class Equals {
 public:
  explicit Equals(const MarkedSamples& samples);

  /// The first of the sample's copies, which may be itself.
  int64_t original(int64_t sample) const { return is_one(sample) ? first_[sample] : sample; }
  /// Is any sample with the same inputs the same sample?
  bool is_one(int64_t sample) const { return is_one_[first_[sample]]; }
  /// Then a sample that has never been met is still likely to equal one that has.
  bool mostly_repeat() const { return mostly_repeat_; }

 private:
  Indices first_;
  std::vector<bool> is_one_;
  bool mostly_repeat_ = false;
};

}  // namespace ferry::runs
