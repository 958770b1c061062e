// Sharing samples out among training, validation and testing, and the ledger that remembers it.

#include "train/roles.hpp"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

#include "base/arithmetic.hpp"
#include "data/fingerprints.hpp"
#include "ferry/ferry.hpp"
#include "formats/npy.hpp"
#include "support/scratch.hpp"

namespace ferry::runs {
namespace {

MarkedSamples marked(const std::vector<uint64_t>& inputs, double coincidence = 0) {
  MarkedSamples samples = {{}, std::ssize(inputs), coincidence};
  for (const uint64_t input : inputs) samples.marks.emplace_back(core::mix_bits(input + 1), 0);
  return samples;
}

std::vector<Role> roles_of(const MarkedSamples& samples, const Ledger& earlier, uint64_t seed) {
  return assign_roles(samples, earlier, {Indices(samples.marks.size()), seed});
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
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = i % 200;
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

// Saved models hold these numbers.
TEST(Roles, FingerprintsStayAsTheyWere) {
  const testing::Scratch scratch;
  const auto of_row = [&](const Tensor& row) {
    write_npy(scratch.path("row.npy"), reshape(row, {1, -1}));
    const std::string bytes = testing::contents_of(scratch.path("row.npy"));
    return row_fingerprints(parse_npy("row.npy", {bytes})).of_samples.at(0);
  };
  const Tensor levels = 20 * arange(11);
  for (const Tensor& row : {levels, levels.to(DType::u8), f32(levels) / 255})
    EXPECT_EQ(of_row(row), 17323939343294299841U);
  EXPECT_EQ(of_row(f32(levels) - 0.5), 18226048585869585785U);
  EXPECT_EQ(file_fingerprints({scratch.write("dot.pgm", "P2 1 1 255 7\n")}).of_samples.at(0),
            4471696482591553170U);
}

TEST(Roles, ACorruptLedgerIsRefused) {
  for (const char* text : {"", "AAAA", "not base64", "AAAAAAAAAAAAAAAA"})
    EXPECT_THROW(Ledger::from({{"ferry.samples", text}}, "file"), FileError) << text;
  for (const char* text : {"", "?", "//////////8="})
    EXPECT_THROW(parse_roles(text, "file"), FileError) << text;
}

}  // namespace
}  // namespace ferry::runs
