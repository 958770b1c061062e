// Files that release 0.1 saved of an imported model, whose parameters it chose by other rules. This
// uses only what that release has, so that it builds with it.

#include <ferry/ferry.hpp>

#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

std::string fixture(const std::string& name) {
  return beside_program("fixtures/release_0.1/imported" + name);
}

/// make_imported.py says what the model has.
struct Tuning {
  Chain model{load_onnx(fixture(".onnx")), Dense(3, 1)};
  Optimiser optimiser = setup(OptimiserChain{ClipGrad{1}, Adam{.eta = 0.05}}, model);
  Tensor x = sin(reshape(f32(arange(9)), {3, 3}));

  void take_steps(int count) const {
    const auto loss = [](const Chain& net, const Tensor& in, const Tensor& y) {
      return mse(net(in), y);
    };
    for (int i = 0; i < count; ++i) train_step(loss, model, {x, slice(x, 1, {0, 1})}, optimiser);
  }
};

TEST(ImportedReleaseFiles, DISABLED_Write) {
  seed(0);
  const Tuning run;
  run.take_steps(2);
  adjust(run.optimiser, "0.w", 0.02);
  run.take_steps(1);
  save(run.model, "imported_weights.safetensors");
  save(run.optimiser, "imported_optimiser.safetensors");
  save_checkpoint(run.model, run.optimiser, "imported_checkpoint.safetensors");
  const Tensor y = run.model(run.x);
  run.take_steps(1);
  write_safetensors("imported_later.safetensors", {{"y", y}, {"w", state(run.model).at("0.w")}});
}

TEST(ImportedReleaseFiles, LoadAndGoOnAsTheyDid) {
  const NamedTensors later = read_safetensors(fixture("_later.safetensors"));
  for (const bool is_checkpoint : {false, true}) {
    Tuning run;
    // Loading also undoes what this does to the weights that those files do not hold.
    run.take_steps(1);
    if (is_checkpoint) {
      load_checkpoint(run.model, run.optimiser, fixture("_checkpoint.safetensors"));
    } else {
      load(run.model, fixture("_weights.safetensors"));
      load(run.optimiser, fixture("_optimiser.safetensors"));
    }
    EXPECT_TRUE(holds(run.model(run.x), values_of(later.at("y"))));
    run.take_steps(1);
    EXPECT_TRUE(holds(state(run.model).at("0.w"), values_of(later.at("w"))));
  }
}

TEST(ImportedReleaseFiles, AreNoExcuseForANewFileThatLacksAWeight) {
  Tuning run;
  NamedTensors values = state(run.model);
  ASSERT_EQ(values.erase("0.in_node"), 1);
  EXPECT_TRUE(fails_with([&] { load_model(run.model, values); }, {"0.in_node", "is not in"}));
}

}  // namespace
}  // namespace ferry::testing
