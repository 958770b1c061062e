#include "train/split/equals.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/flat_map.hpp"

namespace ferry::runs {
namespace {

/// With fewer different samples, too few would be left to share out if the rest were copies.
constexpr int64_t fewest_originals = 30;

/// How often each sample occurs with the same label.
class Counts {
 public:
  explicit Counts(std::span<const SampleMark> marks) {
    for (const SampleMark& mark : marks) {
      const int count = of(mark);
      counts_.assign(key(mark), count + 1);
      if (count == 0) ++different_;
    }
  }

  int of(const SampleMark& mark) const { return std::max(counts_.find(key(mark)), 0); }
  int64_t different() const { return different_; }

 private:
  /// This role's bits keep it from being 0.
  static uint64_t key(const SampleMark& mark) { return mark.with(Role::unused); }

  core::FlatMap counts_;
  int64_t different_ = 0;
};

/// Does each occur a multiple of some number of times, and most of them just so often?
bool is_repeated_whole(std::span<const SampleMark> marks) {
  const Counts counts(marks);
  int64_t times = 0;
  for (const SampleMark& mark : marks) times = std::gcd(times, counts.of(mark));
  return times > 1 && counts.different() >= fewest_originals &&
         std::ssize(marks) < 2 * times * counts.different();
}

/// Do the test samples match training samples far more often than those match each other?
bool is_drawn_from(std::span<const SampleMark> train, std::span<const SampleMark> test) {
  if (train.empty() || test.empty()) return false;
  const Counts counts(train);
  const auto share_with = [&](std::span<const SampleMark> marks, int64_t least) {
    const auto has_match = [&](const SampleMark& mark) { return counts.of(mark) >= least; };
    return 1.0 * std::ranges::count_if(marks, has_match) / std::ssize(marks);
  };
  const double noise = 0.5 * std::sqrt(1.0 / std::ssize(test) + 2.0 / std::ssize(train));
  return share_with(test, 1) > share_with(train, 2) + 4 * noise;
}

}  // namespace

Equals::Equals(const MarkedSamples& samples)
    : first_(samples.marks.size()), is_one_(first_.size()) {
  const std::span<const SampleMark> marks = samples.marks;
  core::FlatMap firsts;
  int64_t different = 0;
  Indices sizes(marks.size());
  std::vector<bool> has_other_labels(marks.size());
  for (size_t i = 0; i < marks.size(); ++i) {
    const uint64_t key = marks[i].inputs() + 1;
    if (firsts.find(key) < 0) {
      firsts.assign(key, static_cast<int>(i));
      ++different;
    }
    first_[i] = firsts.find(key);
    ++sizes[first_[i]];
    if (marks[i].label() != marks[first_[i]].label()) has_other_labels[first_[i]] = true;
  }
  const auto count = std::ssize(marks);

  // A very common row, as one of all zeros can be, belongs in every set. Several such rows, each
  // with one label, are more likely a rare class that was oversampled.
  const auto is_common = [&](int64_t size) { return size > std::max<int64_t>(20, count / 20); };
  const bool has_one_common = std::ranges::count_if(sizes, is_common) == 1;
  const auto may_be_copied = [&](size_t i) {
    return !is_common(sizes[i]) || !(has_one_common || has_other_labels[i]);
  };
  double pairs = 0;
  for (size_t i = 0; i < sizes.size(); ++i)
    pairs += may_be_copied(i) ? 0.5 * sizes[i] * (sizes[i] - 1) : 0;

  // Features that depend on each other make equal rows likelier: by some such factor, and by far
  // more in a table of a few kinds of row.
  constexpr double margin = 20, margin_for_few = 1e6;
  const bool has_few_kinds =
      count >= 5 * different &&
      (different < fewest_originals ||
       (different < 100 && margin_for_few * samples.coincidence * different > 1));
  const auto train = marks.first(samples.in_training_set), test = marks.subspan(train.size());
  const bool are_copies =
      !has_few_kinds &&
      (pairs > margin * samples.coincidence * 0.5 * count * count ||
       is_repeated_whole(train.empty() ? test : train) || is_drawn_from(train, test));
  mostly_repeat_ = !are_copies && count >= 2 * different;
  for (size_t i = 0; i < sizes.size(); ++i)
    is_one_[i] = sizes[i] == 1 || (are_copies && may_be_copied(i));
}

}  // namespace ferry::runs
