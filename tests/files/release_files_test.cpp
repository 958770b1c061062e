// Files that earlier releases wrote. This uses only what they have, so that it builds with each.

#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

struct SignDescent {
  double eta = 0.25;
  Tensor apply(RuleInputs& in) const { return in.rate * sign(in.gradient); }
};

struct Kind {
  std::string name;
  Rule rule;
  SetupOptions options;
  bool is_half;
  double tolerance;
};

std::vector<Kind> kinds() {
  return {{"chain",
           OptimiserChain{AccumGrad{2}, ClipNorm{1}, AdamW{.eta = 0.1, .lambda = 0.1}},
           {.schedule = cosine_decay(10)},
           false,
           1e-5},
          // Release 0.1 kept no f32 copies here, and rounded after each of the three steps.
          {"half", OptimiserChain{Momentum{}, SignDescent{}}, {}, true, 0.03}};
}

struct ReleaseRun {
  Chain model{Dense(2, 3, {.bias = false}), BatchNorm(3), tanh, Dense(3, 1)};
  Optimiser optimiser;
  DType dtype;

  explicit ReleaseRun(const Kind& kind)
      : optimiser(setup(kind.rule, model = kind.is_half ? bf16(model) : model, kind.options)),
        dtype(kind.is_half ? DType::bf16 : DType::f32) {}

  void take_three_steps() const {
    const Tensor x = sin(reshape(f32(arange(8)), {4, 2})).to(dtype);
    const auto loss = [](const Chain& net, const Tensor& in, const Tensor& y) {
      return mse(net(in), y);
    };
    for (int i = 0; i < 3; ++i) train_step(loss, model, {x, slice(x, 1, {0, 1})}, optimiser);
  }
};

// Run this with each release whose files differ, and keep them in tests/fixtures as they are.
TEST(ReleaseFiles, DISABLED_Write) {
  for (const Kind& kind : kinds()) {
    seed(0);
    const ReleaseRun run(kind);
    run.take_three_steps();
    save(run.model, kind.name + "_weights.safetensors");
    save(run.optimiser, kind.name + "_optimiser.safetensors");
    save_checkpoint(run.model, run.optimiser, kind.name + "_checkpoint.safetensors");
    run.take_three_steps();
    save(run.model, kind.name + "_later.safetensors");
  }
}

TEST(ReleaseFiles, LoadAndGoOnAsTheyDid) {
  for (const std::string release : {"release_0.1", "release_0.2"}) {
    for (const Kind& kind : kinds()) {
      const auto file = [&](const char* part) {
        return beside_program("fixtures/" + release + "/" + kind.name + "_" + part +
                              ".safetensors");
      };
      ReleaseRun apart(kind), together(kind);
      load(apart.model, file("weights"));
      load(apart.optimiser, file("optimiser"));
      load_checkpoint(together.model, together.optimiser, file("checkpoint"));
      for (const ReleaseRun* run : {&apart, &together}) {
        const NamedTensors moments = state(run->optimiser);
        for (const auto& [name, values] : read_safetensors(file("optimiser"))) {
          EXPECT_TRUE(holds(moments.at(name), values_of(values), 0)) << name;
        }
        run->take_three_steps();
        const NamedTensors found = state(run->model);
        for (const auto& [name, values] : read_safetensors(file("later"))) {
          EXPECT_TRUE(holds(found.at(name), values_of(values), kind.tolerance))
              << kind.name << ", " << name;
        }
      }
    }
  }
}

}  // namespace
}  // namespace ferry::testing
