// When a norm writes its running statistics.

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

Chain normed() { return {Dense(1, 1, {.init = ones}), BatchNorm(1), Dense(1, 1, {.init = ones})}; }

Tensor running_mean(const Chain& model) { return model[1].as<BatchNorm>().running_mean; }

TEST(RunningStatistics, FollowOnlyTheModelThatIsDifferentiated) {
  using Step = void (*)(const Chain& model, const Chain& other, T x);
  const struct {
    const char* name;
    double mean;
    Step step;
  } cases[] = {
      {"its own gradient", 0.2,
       [](const Chain& model, const Chain&, T x) {
         with_gradient([&] { return sum(model(x)); }, model);
       }},
      {"a list of its parameters", 0.2,
       [](const Chain& model, const Chain&, T x) {
         with_gradient([&] { return sum(model(x)); }, trainables(model));
       }},
      {"as a teacher", 0,
       [](const Chain& model, const Chain& student, T x) {
         with_gradient([&] { return mse(student(x), model(x)); }, student);
       }},
      {"by an input", 0,
       [](const Chain& model, const Chain&, T x) {
         gradient([&](T at) { return sum(model(at)); }, x);
       }},
      {"by an input within its own", 0.2,
       [](const Chain& model, const Chain&, T x) {
         with_gradient([&] { return sum(gradient([&](T at) { return sum(model(at)); }, x)); },
                       model);
       }},
      {"rebuilt", 0.2,
       [](const Chain& model, const Chain&, T x) {
         const Destructured<Chain> parts = destructure(model);
         gradient([&](T flat) { return sum(parts.rebuild(flat)(x)); }, parts.flat);
       }},
      {"without a gradient", 0,
       [](const Chain& model, const Chain&, T x) {
         with_gradient([&] { return sum(without_gradient([&] { return model(x); })); }, model);
       }},
  };
  on_every_target([&](const Target& on) {
    for (const auto& [name, mean, step] : cases) {
      const Chain model = to(normed(), on.device), other = to(normed(), on.device);
      on.prepare([&, step = step](T x) { step(model, other, x); })(on.tensor({1, 3}, {2, 1}));
      EXPECT_TRUE(holds(running_mean(model), {mean})) << name;
    }
  });
}

TEST(RunningStatistics, FollowFrozenPartsAndTrainMode) {
  on_every_target([](const Target& on) {
    const Chain student = to(normed(), on.device), teacher = to(normed(), on.device);
    const Optimiser optimiser = setup(Descent{}, student);
    freeze(optimiser, student[1]);
    const auto step = on.prepare([&](T x) {
      return with_gradient([&] { return std::pair(sum(student(x)), teacher(x)); }, student,
                           optimiser)
          .value.second;
    });
    const Tensor x = on.tensor({1, 3}, {2, 1});
    EXPECT_TRUE(holds(step(x), {-1, 1}, 1e-4)) << "the teacher still uses the batch's statistics";
    EXPECT_TRUE(holds(running_mean(student), {0.2}));
    EXPECT_TRUE(holds(running_mean(teacher), {0}));
    train_mode(teacher);
    step(x);
    EXPECT_TRUE(holds(running_mean(teacher), {0.2}));
  });
}

TEST(RunningStatistics, PassOverABatchThatIsNotFinite) {
  on_every_target([](const Target& on) {
    const Chain model = to(normed(), on.device);
    train_mode(model);
    on.prepare(model)(on.tensor({1, inf}, {2, 1}));
    EXPECT_TRUE(holds(running_mean(model), {0}));
    EXPECT_TRUE(holds(model[1].as<BatchNorm>().running_var, {1}));
  });
}

TEST(WithoutGradient, TestsAndRecordsNothing) {
  on_every_target([](const Target& on) {
    const Chain model = to(Chain{BatchNorm(1), Dropout(1)}, on.device);
    train_mode(model);
    const auto call = on.prepare(model);
    const Tensor x = on.tensor({1, 3}, {2, 1});
    EXPECT_TRUE(holds(without_gradient([&] { return call(x); }), {1, 3}, 1e-4));
    EXPECT_TRUE(holds(call(x), {0, 0}));
    const auto f = [](T at) { return sum(at * without_gradient([&] { return at; })); };
    EXPECT_TRUE(holds(on.prepare([&](T at) { return gradient(f, at); })(x), {1, 3}));
  });
}

}  // namespace
}  // namespace ferry::testing
