#include <ferry/partial_loading.hpp>

#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using Names = std::vector<std::string>;

class PartialLoading : public ::testing::Test {
 protected:
  PartialLoading() {
    write_safetensors(path, {{"body.bias", full({1}, 2)},
                             {"body.weight", full({1, 2}, 3)},
                             {"head.beta", full({1}, 4)},
                             {"head.gamma", full({1, 1}, 5)}});
  }

  const Scratch scratch;
  const std::string path = scratch.path("weights.safetensors");
};

TEST_F(PartialLoading, TakesWhatLiesUnderAPrefix) {
  Dense layer(2, 1);
  const LoadedPart part = load_part(layer, path, {.prefix = "body."});
  EXPECT_TRUE(holds(layer(ones({2})), {8}));
  EXPECT_EQ(part.unused, (Names{"head.beta", "head.gamma"}));
  EXPECT_EQ(part.missing, Names{});

  Param alone(zeros({1}));
  load_part(alone, path, {.prefix = "head.beta"});
  EXPECT_TRUE(holds(alone, {4}));
}

TEST_F(PartialLoading, RenamesAndLeavesOut) {
  Dense layer(1, 1);
  LoadPartOptions options = {
      "head.", [](const std::string& name) { return name == "gamma" ? "weight" : ""; }};
  EXPECT_TRUE(fails_with<FileError>([&] { load_part(layer, path, options); },
                                    {"bias [1] is not in the file"}));
  options.allow_missing = true;
  EXPECT_EQ(load_part(layer, path, options).missing, Names{"bias"});
  EXPECT_TRUE(holds(layer(ones({1})), {5}));
}

TEST_F(PartialLoading, OneNameFillsATiedParameter) {
  const Dense shared(2, 1);
  Chain model{{"first", shared}, {"body", shared}};
  EXPECT_EQ(load_part(model, path, {.allow_missing = true}).missing, Names{});
  EXPECT_TRUE(holds(shared(ones({2})), {8}));
}

TEST_F(PartialLoading, AMismatchChangesNothing) {
  Dense layer(3, 1);
  const std::pair<LoadPartOptions, const char*> cases[] = {
      {{.prefix = "body."}, "weight is f32 [1, 3] in the model, but f32 [1, 2] in the file"},
      {{.allow_missing = true}, "the model's first is bias, and the file's is body.bias"},
      {{.rename = [](const std::string&) { return "bias"; }},
       "body.bias and body.weight both become bias"}};
  for (const auto& row : cases) {
    EXPECT_TRUE(fails_with<FileError>([&] { load_part(layer, path, row.first); }, {row.second}));
    EXPECT_TRUE(holds(layer.bias, {0}));
  }
}

}  // namespace
}  // namespace ferry::testing
