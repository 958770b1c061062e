#include <fmt/ranges.h>

#include <csignal>
#include <sstream>
#include <thread>

#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

/// Ten samples with noise of their own, which threads may make.
struct NoisySamples {
  int64_t num_obs() const { return 10; }
  Batch get_obs(int64_t index) const {
    const auto i = static_cast<float>(index);
    return {Tensor({i / 10, std::sin(i), std::cos(3 * i)}, {3}) + 0.1 * rand({3}),
            Tensor({index % 2}, {})};
  }
};

Chain seeded_model(uint64_t value, int64_t hidden) {
  seed(value);
  return {Dense(3, hidden, {.bias = false}), BatchNorm(hidden), Dropout(0.25), Dense(hidden, 2)};
}

struct RunOptions {
  uint64_t seed = 1;
  int threads = 1;
  int64_t hidden = 4, batch_size = 4;
};

/// Everything that a step depends on: shuffling, noise, dropout, batch norm, Adam and a schedule.
struct Training {
  Chain model;
  Optimiser optimiser;
  DataLoader loader;
  std::function<void(const Tensor&, const Tensor&)> step;

  explicit Training(const Target& on, const RunOptions& options = {})
      : model(to(seeded_model(options.seed, options.hidden), on.device)),
        optimiser(setup(Adam{.eta = 0.05}, model, {.schedule = cosine_decay(20)})),
        loader(to(DataLoader(NoisySamples(), {.batch_size = options.batch_size,
                                              .shuffle = true,
                                              .parallel = options.threads > 1,
                                              .threads = options.threads}),
                  on.device)),
        step(on.prepare([this](const Tensor& x, const Tensor& y) {
          const auto loss = [&] { return logit_cross_entropy(model(x), y); };
          update(optimiser, model, with_gradient(loss, model).gradients);
        })) {}

  void take(int steps) const {
    while (steps > 0) {
      for (const auto [x, y] : loader) {
        step(x, y);
        if (--steps == 0) break;
      }
    }
  }

  void save(const std::string& path, const Metadata& notes = {}) const {
    save_checkpoint(model, optimiser, loader, path, notes);
  }
  Metadata load(const std::string& path) { return load_checkpoint(model, optimiser, loader, path); }

  std::vector<double> weights() const {
    std::vector<Tensor> parts;
    for (const auto& [name, values] : state(model)) parts.push_back(reshape(cpu(values), {-1}));
    return values_of(concatenate(parts));
  }
};

std::vector<double> unbroken_weights(const Target& on, int steps = 8) {
  const Training run(on);
  run.take(steps);
  return run.weights();
}

const Target on_cpu = {Device(), false};

class Checkpoints : public ::testing::Test {
 protected:
  Checkpoints() { set_deterministic(true); }
  ~Checkpoints() override { set_deterministic(false); }

  void save_after(int steps, const Target& on, const RunOptions& options = {}) const {
    const Training run(on, options);
    run.take(steps);
    run.save(path);
  }

  Scratch scratch;
  std::string path = scratch.path("checkpoint");
};

TEST_F(Checkpoints, GoOnWithTheSameBits) {
  on_every_target([&](const Target& on) {
    const std::vector<double> expected = unbroken_weights(on);
    // An epoch is three steps.
    for (const int steps : {0, 3, 4}) {
      for (const int threads : {1, 3}) {
        save_after(steps, on, {.threads = 4 - threads});
        Training resumed(on, {.seed = 2, .threads = threads});
        resumed.load(path);
        resumed.take(8 - steps);
        EXPECT_EQ(resumed.weights(), expected) << steps << " steps, " << threads << " threads";
      }
    }
  });
}

TEST_F(Checkpoints, GoOnOnAnyDevice) {
  on_every_target(
      [&](const Target& on) {
        for (const auto& [from, onto] : {std::pair(on, on_cpu), std::pair(on_cpu, on)}) {
          // The CPU's one stream also shuffles, so only the rest of the epoch is the same
          // everywhere.
          const std::vector<double> expected = unbroken_weights(from, 6);
          save_after(4, from);
          Training resumed(onto, {.seed = 2});
          resumed.load(path);
          resumed.take(2);
          EXPECT_TRUE(holds(Tensor(resumed.weights(), {expected.size()}), expected, 1e-4));
        }
      },
      OpenCl::run);
}

TEST_F(Checkpoints, KeepTiesAndNotesWithoutALoader) {
  const auto tied_model = [] {
    const Dense w(1, 1, {.bias = false, .init = [](const Shape& shape) { return full(shape, 3); }});
    return Chain{w, w};
  };
  for (const auto& [rule, expected] :
       {std::pair<Rule, double>(Descent{.eta = 0.1}, 2.4), {Adam{.eta = 0.1}, 2.9}}) {
    const Chain saved = tied_model();
    const Metadata notes = {{"best", "0.5"}, {"format", "mine"}};
    save_checkpoint(saved, setup(rule, saved), path, notes);
    EXPECT_EQ(read_checkpoint_notes(path), notes);

    Chain model = tied_model();
    model[0].as<Dense>().weight.set(zeros({1, 1}));
    Optimiser optimiser = setup(rule, model);
    adjust(optimiser, 5);
    EXPECT_EQ(load_checkpoint(model, optimiser, path), notes);
    update(optimiser, model, with_gradient([&] { return sum(model(ones({1}))); }, model).gradients);
    EXPECT_TRUE(holds(model[1].as<Dense>().weight, {expected}));
  }
}

TEST_F(Checkpoints, ChangeNothingUnlessAllFits) {
  const auto rewrite = [&](const char* version, const Tensor& loader) {
    save_after(1, on_cpu);
    NamedTensors tensors = read_safetensors(path);
    tensors["loader"] = loader;
    write_safetensors(path, tensors, {{"ferry.checkpoint", version}});
  };
  const Training other(on_cpu);
  const std::pair<std::function<void()>, const char*> cases[] = {
      {[&] { save_after(1, on_cpu, {.hidden = 5}); }, "model.0.weight is f32 [4, 3]"},
      {[&] { save_after(1, on_cpu, {.batch_size = 5}); }, "epoch of 2 batches"},
      {[&] { save_checkpoint(other.model, setup(Descent{}, other.model), other.loader, path); },
       "optimiser.state.0.weight"},
      {[&] { save_checkpoint(other.model, other.optimiser, path); }, "without a loader"},
      {[&] { save(other.model, path); }, "not a checkpoint"},
      {[&] { rewrite("2", arange(4)); }, "version 2"},
      {[&] { rewrite("1", arange(3)); }, "corrupt"},
      {[&] { rewrite("1", -arange(4)); }, "corrupt"},
  };
  const std::vector<double> expected = unbroken_weights(on_cpu);
  for (const auto& [write, message] : cases) {
    write();
    Training run(on_cpu);
    EXPECT_TRUE(fails_with<FileError>([&] { run.load(path); }, {path, message}));
    run.take(8);
    EXPECT_EQ(run.weights(), expected) << message;
  }
}

// Run this once for each new version, and keep the file in tests/fixtures as it is.
TEST_F(Checkpoints, DISABLED_WriteAFixture) {
  const std::string after_eight_steps = fmt::format("{}", fmt::join(unbroken_weights(on_cpu), " "));
  const Training half(on_cpu);
  half.take(4);
  half.save("checkpoint.safetensors", {{"after_eight_steps", after_eight_steps}});
}

TEST_F(Checkpoints, OfEveryVersionStillLoad) {
  for (const std::string name : {"checkpoint_v1"}) {
    Training run(on_cpu, {.seed = 2});
    std::istringstream note(
        run.load(beside_program("fixtures/" + name + ".safetensors")).at("after_eight_steps"));
    run.take(4);
    const std::vector<double> found = run.weights();
    EXPECT_TRUE(
        holds(Tensor(found, {found.size()}), {std::istream_iterator<double>(note), {}}, 1e-4));
  }
}

TEST(StopSignals, NoteTheFirstAndRestoreWhatWasThere) {
  const auto earlier = std::signal(SIGTERM, SIG_IGN);
  for (const int first : {SIGTERM, SIGINT}) {
    const StopSignals stop;
    EXPECT_EQ(StopSignals().received(), 0);
    for (const int number : {first, SIGTERM}) std::raise(number);
    EXPECT_EQ(stop.received(), first);
  }
  EXPECT_EQ(std::signal(SIGTERM, earlier), SIG_IGN);
}

TEST(StopSignals, LetASecondInterruptThrough) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto interrupt_twice = [] {
    const StopSignals stop;
    std::raise(SIGINT);
    std::fputs("survived the first", stderr);
    std::this_thread::sleep_for(std::chrono::milliseconds(1100));
    std::raise(SIGINT);
  };
  EXPECT_EXIT(interrupt_twice(), ::testing::KilledBySignal(SIGINT), "survived the first");
}

}  // namespace
}  // namespace ferry::testing
