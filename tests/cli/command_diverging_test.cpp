// A run that goes wrong keeps what it had.

#include "cli/command.hpp"

namespace ferry::testing {
namespace {

TEST_F(Command, KeepsItsFilesWhenOnlyAnUpdateOrTheTestLossIsNotFinite) {
  const std::pair<std::string, const char*> cases[] = {
      {"--lr 1e38", "A gradient or an update is not finite"},
      {"--lr 1e25", "The test loss is not finite"}};
  // With one batch in an epoch, no training loss follows the update.
  const std::string run = "train data --device cpu --batch 96 --out run ";
  json_of(run + "--epochs 1");
  const std::string good = model_in("run") + file("run/checkpoint.safetensors");
  const std::string resume = run + "--resume --epochs 2 ";
  for (const auto& [rate, message] : cases) {
    const Outcome outcome = ferry(resume + rate);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_TRUE(model_in("run") + file("run/checkpoint.safetensors") == good);
  }
}

TEST_F(Command, RefusesAReadOnlyModelBeforeItTrains) {
  // Root may write to any file, unless it gives that right up.
  const std::string user = ::geteuid() == 0 ? "setpriv --bounding-set -dac_override" : "";
  if (ferry("--version", user).status != 0) GTEST_SKIP() << "root cannot give up its rights here";
  ASSERT_EQ(train("--out run").status, 0);
  const std::string good = model_in("run") + file("run/checkpoint.safetensors");
  std::filesystem::permissions(scratch.path("run/model.safetensors"), std::filesystem::perms(0444));
  const Outcome outcome = train("--out run --overwrite --seed 1", user);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("model.safetensors is read-only"));
  EXPECT_TRUE(model_in("run") + file("run/checkpoint.safetensors") == good);
}

}  // namespace
}  // namespace ferry::testing
