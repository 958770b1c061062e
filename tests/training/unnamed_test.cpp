// No parameter goes untrained and unsaved in silence.

#include <list>
#include <mutex>

#include "training/checks.hpp"

namespace ferry::testing {
namespace {

using In = const Tensor&;

/// It has a constructor, cannot be assigned to, and does not name `hidden`.
template <class Hidden>
class Forgetful {
 public:
  explicit Forgetful(Hidden hidden) : hidden(std::move(hidden)) {}
  Tensor operator()(In x) const { return named(x); }
  FERRY_LAYER(named)

 private:
  Dense named{2, 2};
  const int features = 2;
  Hidden hidden;
};

struct Bare {
  Param gain{ones({3, 5})};
  Tensor operator()(In x) const { return gain * x; }
};

template <class Model>
::testing::AssertionResult is_refused(const Model& model, const std::vector<std::string>& parts = {
                                                              "f32 [3, 5]", "FERRY_LAYER"}) {
  return fails_with([&] { (void)setup(Adam{}, model); }, parts);
}

template <class Model>
size_t trained_in(const Model& model) {
  (void)setup(Adam{}, model);
  return trainables(model).size();
}

TEST(UnnamedParameters, AreFoundInALayersOwnFields) {
  const Dense lost(5, 3);
  EXPECT_TRUE(is_refused(Chain{relu, Forgetful(lost)},
                         {"setup: layer 1 (", "Forgetful<Dense>", "[3, 5]", "after 1.named"}));
  EXPECT_TRUE(is_refused(Forgetful(lost.weight)));
  EXPECT_TRUE(is_refused(Forgetful(Bare())));
  EXPECT_TRUE(is_refused(Forgetful(std::optional(lost))));
  EXPECT_TRUE(is_refused(Forgetful(std::array{lost, lost})));
  EXPECT_TRUE(is_refused(Forgetful(AnyLayer(lost))));
  EXPECT_TRUE(is_refused(Forgetful(Chain{relu, Chain{Bare()}})));
  for (int count = 1; count <= 9; ++count) {
    std::vector<Dense> grown;
    while (grown.size() < count) grown.push_back(lost);
    EXPECT_TRUE(is_refused(Forgetful(std::move(grown)))) << count;
  }

  struct Locking {
    Param named{ones({})}, hidden{ones({3, 5})};
    std::mutex mutex;
    std::vector<std::unique_ptr<int>> others;
    FERRY_LAYER(named)
  };
  EXPECT_TRUE(is_refused(Locking()));
  struct Derived : Dense {
    using Dense::Dense;
    Param extra{ones({3, 5})};
  };
  EXPECT_TRUE(is_refused(Derived(2, 2)));
}

TEST(UnnamedParameters, AreFoundInAStructWithoutTheMacro) {
  const Dense dense(2, 2);
  EXPECT_TRUE(is_refused(Chain{dense, Bare()}, {"1 (", "Bare)", "[3, 5]"}));
  EXPECT_TRUE(is_refused(Chain{dense, SkipConnection(Bare(), std::plus())}, {"1.layers ("}));
  EXPECT_TRUE(is_refused(Chain{dense, recompute(Bare())}));
  EXPECT_TRUE(is_refused(Chain{dense, compile(Chain{Dense(5, 3)})}));
  EXPECT_TRUE(is_refused(std::tuple(dense, Bare())));
  EXPECT_TRUE(is_refused(std::tuple(dense, std::optional(Bare()))));
  EXPECT_TRUE(is_refused(std::tuple(dense, std::list{Bare()})));
  EXPECT_TRUE(is_refused(std::tuple(dense, std::map<std::string, Bare>{{"a", {}}})));
  EXPECT_TRUE(fails_with([] { Dense(2, 2, {.activation = Bare()}); }, {"Bare", "[3, 5]"}));
}

TEST(UnnamedParameters, StopSavingAndLoadingToo) {
  const Scratch scratch;
  const std::string path = scratch.path("x");
  Chain model{Dense(2, 2)};
  Optimiser optimiser = setup(Adam{}, model);
  model = Chain{Dense(2, 2), Bare()};
  EXPECT_TRUE(fails_with([&] { save(model, path); }, {"save:", "Bare"}));
  EXPECT_TRUE(fails_with([&] { save_checkpoint(model, optimiser, path); }, {"Bare"}));
  EXPECT_TRUE(scratch.names().empty());
  save(Chain{Dense(2, 2)}, path);
  EXPECT_TRUE(fails_with([&] { load(model, path); }, {"load:", "Bare"}));
  EXPECT_TRUE(fails_with([&] { trainables(model); }, {"trainables:", "Bare"}));
}

TEST(UnnamedParameters, AreLegalIfFixedTiedCapturedOrElsewhere) {
  struct Student {
    Dense head{2, 2}, teacher{2, 2};
    std::vector<Chain> judges = {Chain{Dense(2, 2)}};
    Dense tied = head;
    Param absent;
    State count{zeros({})};
    FERRY_LAYER(head)
    FERRY_FIXED(teacher, judges)
  };
  EXPECT_EQ(trained_in(Student()), 2);
  EXPECT_EQ(state(Student()).size(), 2);
  struct Constant {
    Dense layer{2, 2};
    FERRY_FIXED(layer)
    Tensor operator()(In x) const { return layer(x); }
  };
  const Dense teachers[] = {{2, 2}, {2, 2}, {2, 2}};
  const auto capturing = [teacher = teachers[0]](In x) { return teacher(x); };
  EXPECT_EQ(trained_in(Chain{Constant(), capturing, recompute(capturing), compile(capturing),
                             Dense(2, 2, {.activation = capturing})}),
            2);
  EXPECT_EQ(trained_in(Forgetful(capturing)), 2);
  EXPECT_EQ(trained_in(Forgetful(std::function(capturing))), 2);
  EXPECT_EQ(trained_in(Forgetful(Chain{capturing})), 2);
  EXPECT_EQ(trained_in(Forgetful(std::make_shared<Dense>(2, 2))), 2);
  EXPECT_EQ(trained_in(Forgetful(std::span(teachers))), 2);
  EXPECT_EQ(trained_in(Forgetful(std::array{&teachers[0], &teachers[1], &teachers[2]})), 2);
}

TEST(UnnamedParameters, AreInNoneOfFerrysOwnLayers) {
  const Chain layers{WeightNorm(Dense(2, 2)),
                     WeightNorm(Conv({1}, 1, 1)),
                     LSTM(2, 2),
                     Recurrence(GRUCell(2, 2)),
                     recompute(Dense(2, 2)),
                     Parallel(Bilinear(2, 2, 2), {Dense(2, 2), LayerNorm(2)}),
                     Maxout{Dense(2, 2), Dense(2, 2)},
                     models::convnet(),
                     models::mobilenetv2()};
  EXPECT_EQ(trained_in(layers), 3 + 3 + 4 + 4 + 2 + 6 + 4 + 10 + 158);
}

TEST(UnnamedParameters, IncludeOneWhoseNameIsTaken) {
  const Parallel model(Bilinear(2, 2, 2), {{"connection", Dense(2, 2)}, {"other", Dense(2, 2)}});
  EXPECT_TRUE(is_refused(model, {"two parts", "connection.weight"}));
}

}  // namespace
}  // namespace ferry::testing
