// Sharing samples out among training, validation and testing, and the ledger that remembers it.

#include "train/split/roles.hpp"

#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

#include "base/arithmetic.hpp"
#include "ferry/ferry.hpp"
#include "support/scratch.hpp"

namespace ferry::runs {
namespace {

MarkedSamples marked(const std::vector<uint64_t>& inputs, double coincidence = 0) {
  MarkedSamples samples = {{}, std::ssize(inputs), coincidence};
  for (const uint64_t input : inputs) samples.marks.emplace_back(core::mix_bits(input + 1), 0);
  return samples;
}

std::vector<Role> roles_of(const MarkedSamples& samples, const Ledger& earlier, uint64_t seed) {
  return assign_roles(samples, earlier, {Indices(samples.in_training_set), seed});
}

TEST(Roles, NoChainOfRunsTestsWhatItHasLearntOrValidatesOnIt) {
  std::mt19937_64 random(0);
  for (int chain = 0; chain < 40; ++chain) {
    Ledger ledger;
    std::map<uint64_t, Role> most_owed;
    for (int run = 0; run < 6; ++run) {
      // They overlap the earlier runs', and some come twice.
      std::vector<uint64_t> inputs(200 + random() % 400);
      for (uint64_t& input : inputs) input = random() % 2000;
      const MarkedSamples samples = marked(inputs);
      const std::vector<Role> roles = roles_of(samples, ledger, random());
      for (size_t i = 0; i < inputs.size(); ++i) {
        Role& owed = most_owed.try_emplace(inputs[i], Role::unused).first->second;
        owed = std::min(owed, roles[i]);
      }
      for (size_t i = 0; i < inputs.size(); ++i) {
        // A sample that a trimmed ledger has dropped may still validate, but is never tested.
        if (roles[i] == Role::validated && chain % 2 == 1) continue;
        ASSERT_EQ(roles[i], most_owed[inputs[i]]) << chain << " " << run;
      }
      EXPECT_GT(std::ranges::count(roles, Role::tested), 0);
      ledger = ledger_after(samples, roles, ledger);
      if (chain % 2 == 1) ledger.trim(400);
      ledger = Ledger::from(ledger.to_metadata(), "file").value();
      EXPECT_EQ(parse_roles(roles_text(roles), "file"), roles);
    }
  }
}

TEST(Roles, RowsThatAreEqualByChanceAreSamplesInTheirOwnRight) {
  std::vector<uint64_t> inputs(1000);
  std::mt19937_64 random(0);
  for (uint64_t& input : inputs) input = random() % 200;
  const MarkedSamples samples = marked(inputs, 1.0 / 200);
  const std::vector<Role> roles = roles_of(samples, {}, 0);
  std::set<uint64_t> tested;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (roles[i] == Role::tested) tested.insert(inputs[i]);
  }
  EXPECT_EQ(std::ranges::count(roles, Role::tested), 100);
  EXPECT_GT(tested.size(), 60);
  EXPECT_EQ(
      std::ranges::count(roles_of(samples, ledger_after(samples, roles, {}), 1), Role::tested),
      100);
}

size_t roles_among(const std::vector<Role>& roles, const std::vector<uint64_t>& inputs) {
  std::set<std::pair<uint64_t, Role>> pairs;
  for (size_t i = 0; i < inputs.size(); ++i) pairs.emplace(inputs[i], roles[i]);
  return pairs.size();
}

TEST(Roles, CopiesShareOne) {
  std::mt19937_64 random(0);
  std::vector<uint64_t> oversampled, five_times, coarse;
  for (uint64_t i = 0; i < 1000; ++i) oversampled.push_back(i < 500 ? i : 500 + i % 6);
  for (uint64_t i = 0; i < 401; ++i) five_times.push_back(i % 80);
  for (uint64_t i = 0; i < 1000; ++i) coarse.push_back(i < 500 ? random() % 4096 : coarse[i - 500]);
  for (const auto& [inputs, chance] :
       {std::pair(oversampled, 1e-9), {five_times, 1e-12}, {coarse, 1.0 / 4096}}) {
    EXPECT_EQ(roles_among(roles_of(marked(inputs, chance), {}, 0), inputs),
              std::set(inputs.begin(), inputs.end()).size());
  }

  // A test set that was drawn from the training set.
  coarse.resize(600);
  MarkedSamples samples = marked(coarse, 1.0 / 4096);
  samples.in_training_set = 500;
  const std::vector<Role> roles = roles_of(samples, {}, 0);
  EXPECT_EQ(std::count(roles.begin(), roles.begin() + 100, Role::unused), 100);
}

TEST(Roles, ChangedSamplesKeepTheirsByTheirOrder) {
  std::vector<uint64_t> inputs(300);
  std::iota(inputs.begin(), inputs.end(), 0);
  const std::vector<Role> first = roles_of(marked(inputs), {}, 0);
  const Ledger ledger = ledger_after(marked(inputs), first, {});
  for (const size_t step : {7, 1}) {
    std::vector<uint64_t> changed = inputs;
    for (size_t i = 0; i < changed.size(); i += step) changed[i] += 1000;
    changed.push_back(5000);
    std::vector<Role> roles = roles_of(marked(changed), ledger, 1);
    roles.pop_back();
    EXPECT_EQ(roles, first);
  }
}

// Saved models hold these numbers.
TEST(Roles, FingerprintsStayAsTheyWereInAnyContainer) {
  const testing::Scratch scratch;
  const auto of = [&](const Tensor& x) {
    const auto inputs = array_inputs(StoredArray::of("x", unsqueeze(x, 0)));
    return inputs->fingerprints(inputs->describe({0}, {})).of_samples.at(0);
  };
  const Tensor levels = reshape(2 * arange(90), {3, 5, 6});
  const uint64_t stored = of(levels);
  EXPECT_EQ(stored, 6959457729073586036U);
  for (const Tensor& x : {levels.to(DType::u8), f32(levels) / 255, permute(levels, {1, 2, 0})})
    EXPECT_EQ(of(x), stored);
  const std::string picture = scratch.write("x.png", encode_png(f32(levels) / 255));
  EXPECT_EQ(picture_fingerprints({picture}).of_samples.at(0), stored);
  EXPECT_EQ(of(f32(levels) - 0.5), 1807823088562492169U);
  EXPECT_EQ(of(levels.to(DType::f64) - 0.1), of(f32(levels.to(DType::f64) - 0.1)));
}

TEST(Roles, ACorruptLedgerIsRefused) {
  for (const char* text : {"", "AAAA", "not base64", "AAAAAAAAAAABAAAAAAAAAA=="})
    EXPECT_THROW(Ledger::from({{"ferry.samples", text}}, "file"), FileError) << text;
  for (const char* text : {"", "?", "//////////8="})
    EXPECT_THROW(parse_roles(text, "file"), FileError) << text;
}

}  // namespace
}  // namespace ferry::runs
