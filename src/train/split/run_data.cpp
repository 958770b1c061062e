#include "train/split/run_data.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "data/rendering.hpp"
#include "ferry/observations.hpp"
#include "platform/environment.hpp"

namespace ferry::runs {
namespace {

constexpr int64_t most_learnt_to_validate = 2048;

/// The positions among `roles` of those that pass.
template <class Test>
Indices rows_where(std::span<const Role> roles, const Test& passes) {
  Indices rows = all_rows(std::ssize(roles));
  std::erase_if(rows, [&](int64_t row) { return !passes(roles[row]); });
  return rows;
}

Indices rows_with(std::span<const Role> roles, Role wanted) {
  return rows_where(roles, [&](Role role) { return role == wanted; });
}

/// The rows of the training set that the preprocessing follows from.
Indices described_rows(const LabelledFiles& files, std::span<const Role> roles) {
  return rows_where(roles.first(files.train().labels.count()),
                    [](Role role) { return role < Role::tested; });
}

RunData with_roles(const LabelledFiles& files, Preprocessing preprocessing, MarkedSamples samples,
                   std::vector<Role> roles, const Augmentation& changes) {
  const auto own = std::span(roles).first(samples.in_training_set);
  const Dataset plain = files.dataset(files.train(), preprocessing);
  const Dataset changed =
      changes_nothing(changes) ? plain : files.dataset(files.train(), preprocessing, changes);
  const Indices learnt = rows_with(own, Role::learnt);
  Indices validated = rows_with(own, Role::validated);
  if (validated.empty()) {
    for (const int64_t place : spread(std::ssize(learnt), most_learnt_to_validate))
      validated.push_back(learnt[place]);
  }
  const Dataset test =
      files.test() == nullptr
          ? obs_view(plain, rows_with(own, Role::tested))
          : obs_view(files.dataset(*files.test(), preprocessing),
                     rows_with(std::span(roles).subspan(own.size()), Role::tested));
  return {obs_view(changed, learnt), obs_view(plain, validated), test,
          std::move(preprocessing),  std::move(samples),         std::move(roles)};
}

/// Throws, or warns, of the samples that could not have the role that their files suggest.
void check_roles(const LabelledFiles& files, const MarkedSamples& samples,
                 std::span<const Role> roles) {
  const std::string& source = files.train().source;
  const std::string& test_source = files.test() != nullptr ? files.test()->source : source;
  if (rows_with(roles, Role::tested).empty()) {
    throw Error(fmt::format(
        "The weights have been trained on every sample in {}, so none can be tested. Name other "
        "samples with --test, or train without --weights.",
        test_source));
  }
  if (rows_with(roles, Role::learnt).empty()) {
    throw Error(fmt::format(
        "Every sample in {} is kept for testing, so none is left to learn from. {}", source,
        files.test() != nullptr ? "Leave out --test, or name one without the training samples."
                                : "Add more, or name other samples with --test."));
  }
  if (tests_on_training_set(samples)) {
    core::warn_once(fmt::format(
        "the test set, {}, is the training set, so its score says nothing of unseen data.",
        test_source));
  }
  if (const size_t count = rows_with(roles.first(samples.in_training_set), Role::unused).size()) {
    core::warn_once(fmt::format("{} of the samples in {} are also in {}, so they are not learnt.",
                                count, source, test_source));
  }
  if (const size_t count = rows_with(roles.subspan(samples.in_training_set), Role::unused).size()) {
    core::warn_once(fmt::format(
        "the weights have been trained on {} of the samples in {}, so those are not tested.", count,
        test_source));
  }
}

}  // namespace

int64_t RunData::train_samples() const {
  const auto own = std::span(roles).first(samples.in_training_set);
  return std::ssize(own) - std::ranges::count(own, Role::tested);
}

int64_t RunData::count_of(Role role) const { return std::ranges::count(roles, role); }

std::string RunData::counts() const {
  return fmt::format("{} for training, {} for testing", train_samples(), num_obs(test));
}

std::string RunData::digest() const {
  uint64_t digest = samples.in_training_set;
  for (const SampleMark& mark : samples.marks)
    digest = core::mix_bits(digest ^ mark.with(Role::unused));
  return fmt::format("{:016x}", digest);
}

RunData split_anew(const LabelledFiles& files, const Preprocessing& usual, const Ledger& earlier,
                   RoleOptions sharing, const RunDataOptions& options) {
  // What tells a table's rows apart is its inputs, and those are chosen from the rows that are not
  // tested. So the first choice is from the usual rows, which the final ones mostly are.
  MarkedSamples samples = mark_samples(&files.train(), files.test(), usual);
  sharing.strata = files.strata();
  std::vector<Role> roles = assign_roles(samples, earlier, sharing);
  check_roles(files, samples, roles);
  const Indices rows = described_rows(files, roles);
  const bool is_usual = options.size.rank() == 0 && rows == files.usual_rows().train;
  Preprocessing preprocessing = is_usual ? usual : files.describe(rows, options.size);
  if (preprocessing.kind == InputKind::table && preprocessing != usual)
    samples = mark_samples(&files.train(), files.test(), preprocessing);
  return with_roles(files, std::move(preprocessing), std::move(samples), std::move(roles),
                    options.augment);
}

std::optional<RunData> split_as(const LabelledFiles& files, std::vector<Role> roles,
                                const RunDataOptions& options) {
  const int64_t in_test_set = files.test() != nullptr ? files.test()->labels.count() : 0;
  if (std::ssize(roles) != files.train().labels.count() + in_test_set) return {};
  const Indices rows = described_rows(files, roles);
  if (rows.empty()) return {};
  Preprocessing preprocessing = files.describe(rows, options.size);
  MarkedSamples samples = mark_samples(&files.train(), files.test(), preprocessing);
  return with_roles(files, std::move(preprocessing), std::move(samples), std::move(roles),
                    options.augment);
}

std::vector<Role> usual_roles(const LabelledFiles& files) {
  std::vector<Role> roles(files.train().labels.count(), Role::learnt);
  for (const int64_t row : files.usual_rows().test) roles[row] = Role::tested;
  if (files.test() != nullptr)
    roles.insert(roles.end(), files.test()->labels.count(), Role::tested);
  return roles;
}

}  // namespace ferry::runs
