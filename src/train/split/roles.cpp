#include "train/split/roles.hpp"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "base/arithmetic.hpp"
#include "data/dataset_internals.hpp"
#include "data/files/hold_out.hpp"
#include "train/split/equals.hpp"

namespace ferry::runs {
namespace {

using enum Role;

/// Fewer would tell the epochs apart by chance, and be missed in training.
constexpr size_t fewest_to_validate = 100;
/// More would not choose better. It is a whole number of the usual batches.
constexpr size_t most_validated = 2048;

/// A ledger's entries, each of which can be claimed by one sample.
class Claims {
 public:
  /// The samples of the training set claim theirs.
  Claims(const Ledger& ledger, const MarkedSamples& samples)
      : roles_(samples.in_training_set, unused) {
    for (const uint64_t entry : ledger.entries) {
      ++left_[entry];
      Role& most = most_owed_.try_emplace(Ledger::mark_of(entry).inputs(), unused).first->second;
      most = std::min(most, Ledger::role_of(entry));
    }
    // Samples with the same inputs and label can stand in for each other, so the test set is filled
    // first. One with another label could be any of the rest, so it is taken for a learnt one.
    for (size_t i = 0; i < roles_.size(); ++i)
      roles_[i] = claim(samples.marks[i], {tested, validated, learnt});
    std::unordered_map<uint64_t, int64_t> unlabelled;
    for (const auto& [entry, count] : left_)
      unlabelled[Ledger::mark_of(entry).without_label().with(Ledger::role_of(entry))] += count;
    left_ = std::move(unlabelled);
    for (size_t i = 0; i < roles_.size(); ++i) {
      if (roles_[i] == unused)
        roles_[i] = claim(samples.marks[i].without_label(), {learnt, validated, tested});
    }
  }

  /// `unused` for a sample that got none.
  Role role_of(int64_t sample) const { return roles_[sample]; }
  /// Among all the entries with those inputs, claimed or not.
  Role most_owed(const SampleMark& mark) const {
    const auto found = most_owed_.find(mark.inputs());
    return found == most_owed_.end() ? unused : found->second;
  }

  Role claim(const SampleMark& mark, std::initializer_list<Role> roles) {
    for (const Role role : roles) {
      const auto found = left_.find(mark.with(role));
      if (found == left_.end() || found->second == 0) continue;
      --found->second;
      return role;
    }
    return unused;
  }

  std::vector<uint64_t> unclaimed() const {
    std::vector<uint64_t> entries;
    for (const auto& [entry, count] : left_) {
      if (Ledger::role_of(entry) != unused) entries.insert(entries.end(), count, entry);
    }
    std::ranges::sort(entries);
    return entries;
  }

 private:
  std::vector<Role> roles_;
  std::unordered_map<uint64_t, int64_t> left_;
  std::unordered_map<uint64_t, Role> most_owed_;
};

/// Samples that were rescaled, rounded or filled in have other fingerprints, but mostly keep their
/// order. So if the unknown samples can account for all that the latest run had and this one lacks,
/// the nth of each label takes the nth's role. For samples that are really new it is as good a
/// split as any. The others get `unused`.
std::vector<Role> roles_by_place(const MarkedSamples& samples, const Ledger& ledger) {
  std::unordered_set<uint64_t> known, present;
  for (const uint64_t entry : ledger.entries) known.insert(Ledger::mark_of(entry).inputs());
  std::unordered_map<uint64_t, std::queue<int64_t>> unknown;
  for (int64_t i = 0; i < std::ssize(samples.marks) && ledger.latest > 0; ++i) {
    const SampleMark& mark = samples.marks[i];
    present.insert(mark.inputs());
    if (i < samples.in_training_set && !known.contains(mark.inputs()))
      unknown[mark.label()].push(i);
  }
  std::vector<Role> none(samples.in_training_set, unused);
  std::vector<Role> roles = none;
  // After a run with a test set of its own, new samples would otherwise all be taken for learnt.
  bool is_safe = false;
  for (const uint64_t entry : std::span(ledger.entries).last(ledger.latest)) {
    const SampleMark mark = Ledger::mark_of(entry);
    is_safe |= present.contains(mark.inputs()) || Ledger::role_of(entry) == tested;
    if (present.contains(mark.inputs())) continue;
    std::queue<int64_t>& heirs = unknown[mark.label()];
    if (heirs.empty()) return none;
    roles[heirs.front()] = Ledger::role_of(entry);
    heirs.pop();
  }
  return is_safe ? roles : none;
}

class Assigner {
 public:
  Assigner(const MarkedSamples& samples, const Ledger& earlier, const RoleOptions& options)
      : samples_(samples),
        options_(options),
        cutoff_(earlier.cutoff),
        equals_(samples),
        claims_(earlier, samples),
        by_place_(roles_by_place(samples, earlier)),
        roles_(samples.marks.size(), unused) {
    for (int64_t i = 0; i < samples.in_training_set; ++i) {
      Role& of_original = by_place_[equals_.original(i)];
      of_original = std::min(of_original, by_place_[i]);
    }
  }

  std::vector<Role> run() {
    const bool has_test_set = samples_.in_training_set < std::ssize(roles_);
    const std::vector<bool> is_tested_elsewhere = admit_test_set();
    Indices untestable;
    for (int64_t i = 0; i < samples_.in_training_set; ++i) {
      if (equals_.original(i) != i || is_tested_elsewhere[i]) continue;
      const Role role = earlier_role(i);
      if (!is_listed(i)) {
        untestable.push_back(i);
      } else if (role == unused || (role == tested && has_test_set)) {
        fresh_.push_back(i);
      } else {
        roles_[i] = role == validated && !options_.validates ? learnt : role;
      }
    }
    if (!has_test_set && !fresh_.empty() && (fresh_.size() >= 5 || count_of(tested) == 0))
      share_out(tested, options_.seed, fresh_.size());
    fresh_.insert(fresh_.end(), untestable.begin(), untestable.end());
    const size_t chosen = count_of(validated);
    if (options_.validates && fresh_.size() >= (chosen > 0 ? 5 : fewest_to_validate))
      share_out(validated, ~options_.seed, most_validated - std::min(chosen, most_validated));
    for (const int64_t sample : fresh_) roles_[sample] = learnt;
    if (count_of(learnt) == 0) std::ranges::replace(roles_, validated, learnt);
    for (int64_t i = 0; i < samples_.in_training_set; ++i) roles_[i] = roles_[equals_.original(i)];
    return roles_;
  }

 private:
  bool is_listed(int64_t sample) const { return samples_.marks[sample].inputs() < cutoff_; }

  Role earlier_role(int64_t sample) const {
    const Role claimed = equals_.is_one(sample) ? claims_.most_owed(samples_.marks[sample])
                                                : claims_.role_of(sample);
    return std::min(claimed, by_place_[sample]);
  }

  /// Gives the samples of the training set that have a copy among those that it admits.
  std::vector<bool> admit_test_set() {
    std::vector<bool> is_tested(roles_.size());
    if (tests_on_training_set(samples_)) {
      std::fill(roles_.begin() + samples_.in_training_set, roles_.end(), tested);
      return is_tested;
    }
    bool overlaps = false;
    for (int64_t i = samples_.in_training_set; i < std::ssize(roles_); ++i) {
      const SampleMark& mark = samples_.marks[i];
      const Role earlier = equals_.mostly_repeat() ? unused
                           : equals_.is_one(i)
                               ? claims_.most_owed(mark)
                               : claims_.claim(mark.without_label(), {learnt, validated});
      overlaps |= earlier < tested;
      if (earlier >= tested) roles_[i] = tested;
    }
    for (int64_t i = samples_.in_training_set; i < std::ssize(roles_); ++i) {
      // The listed samples are a fair sample of the others.
      if (overlaps && !is_listed(i)) roles_[i] = unused;
      if (roles_[i] == tested) is_tested[equals_.original(i)] = true;
    }
    return is_tested;
  }

  size_t count_of(Role role) const { return std::ranges::count(roles_, role); }

  /// Gives a tenth of the fresh samples that role, but no more than `most`.
  void share_out(Role role, uint64_t seed, size_t most) {
    Indices strata;
    for (const int64_t sample : fresh_) strata.push_back(options_.strata[sample]);
    Indices held = hold_out(strata, seed).test;
    shuffle(held, core::mix_bits(seed + 1));
    held.resize(std::min(held.size(), most));
    for (const int64_t place : held) roles_[fresh_[place]] = role;
    std::erase_if(fresh_, [&](int64_t sample) { return roles_[sample] == role; });
  }

  const MarkedSamples& samples_;
  const RoleOptions& options_;
  uint64_t cutoff_;
  Equals equals_;
  Claims claims_;
  std::vector<Role> by_place_, roles_;
  Indices fresh_;  ///< The originals that have no role yet.
};

}  // namespace

MarkedSamples mark_samples(const Part* train, const Part* test,
                           const Preprocessing& preprocessing) {
  MarkedSamples samples;
  for (const Part* part : {train, test}) {
    if (part == nullptr) continue;
    const Fingerprints inputs = part->inputs->fingerprints(preprocessing);
    const std::vector<uint64_t> labels = label_fingerprints(part->labels);
    if (samples.marks.empty()) samples.coincidence = inputs.coincidence;
    for (size_t i = 0; i < labels.size(); ++i)
      samples.marks.emplace_back(inputs.of_samples[i], labels[i]);
  }
  samples.in_training_set = train != nullptr ? train->labels.count() : 0;
  return samples;
}

bool tests_on_training_set(const MarkedSamples& samples) {
  if (2 * samples.in_training_set != std::ssize(samples.marks)) return false;
  std::vector<uint64_t> inputs;
  for (const SampleMark& mark : samples.marks) inputs.push_back(mark.inputs());
  const auto middle = inputs.begin() + samples.in_training_set;
  std::sort(inputs.begin(), middle);
  std::sort(middle, inputs.end());
  return std::equal(inputs.begin(), middle, middle);
}

std::vector<Role> assign_roles(const MarkedSamples& samples, const Ledger& earlier,
                               const RoleOptions& options) {
  return Assigner(samples, earlier, options).run();
}

Ledger ledger_after(const MarkedSamples& samples, const std::vector<Role>& roles,
                    const Ledger& earlier) {
  const Claims claims(earlier, samples);
  Ledger ledger = {claims.unclaimed(), earlier.cutoff,
                   static_cast<uint64_t>(samples.in_training_set)};
  for (int64_t i = 0; i < samples.in_training_set; ++i)
    ledger.entries.push_back(samples.marks[i].with(std::min(roles[i], claims.role_of(i))));
  ledger.trim();
  return ledger;
}

}  // namespace ferry::runs
