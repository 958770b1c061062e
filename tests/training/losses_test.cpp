#include "training/checks.hpp"

namespace ferry::testing {
namespace {

using In = const Tensor&;
using Loss = std::function<Tensor(In, In)>;

template <class Options>
Loss with(Tensor (*f)(In, In, const Options&), const std::type_identity_t<Options>& options) {
  return [=](In p, In y) { return f(p, y, options); };
}

Loss plain(Tensor (*f)(In, In)) { return f; }

struct Case {
  std::string name, prediction, target;  ///< What each is recorded under.
  Loss loss;
  double f64_tolerance = 1e-12;
};

std::vector<Case> cases() {
  constexpr double eps = 1e-3;
  const Tensor weights({0.5, 2.0, 1.25}, {3});
  const auto entropy = [](const ClassLossOptions& options) {
    return with(logit_cross_entropy, options);
  };
  return {
      {"mae", "logits", "soft", plain(mae)},
      {"mse", "logits", "soft", plain(mse)},
      {"mse, summed", "logits", "soft", with(mse, {.agg = sum})},
      {"mse", "logits", "soft", with(mse, {.agg = [](In each) { return sum(each) / 48; }})},
      {"msle", "p", "soft", with(msle, {.eps = eps})},
      {"huber_loss", "logits", "soft", plain(huber_loss)},
      {"huber_loss(2)", "logits", "soft", with(huber_loss, {.delta = 2})},
      {"poisson_loss", "p", "hot", plain(poisson_loss)},
      {"hinge_loss", "logits", "signs", plain(hinge_loss)},
      {"squared_hinge_loss", "logits", "signs", plain(squared_hinge_loss)},
      {"binary_cross_entropy", "p", "soft", with(binary_cross_entropy, {.eps = 0})},
      {"logit_binary_cross_entropy", "logits", "soft", plain(logit_binary_cross_entropy)},
      {"binary_focal_loss", "p", "hot", with(binary_focal_loss, {.eps = eps})},
      {"siamese_contrastive_loss", "p", "hot", with(siamese_contrastive_loss, {.margin = 0.5})},
      {"dice_coeff_loss", "p", "hot", plain(dice_coeff_loss)},
      {"tversky_loss", "p", "hot", plain(tversky_loss)},
      {"logit_cross_entropy", "logits", "labels", entropy({.axis = 1})},
      {"logit_cross_entropy", "logits", "hot", entropy({.axis = -4})},
      {"logit_cross_entropy, soft", "logits", "soft", entropy({.axis = 1})},
      {"logit_cross_entropy, weighted", "logits", "labels",
       entropy({.axis = 1, .weights = weights})},
      {"logit_cross_entropy, weighted", "logits", "hot", entropy({.axis = 1, .weights = weights})},
      {"logit_cross_entropy, ignoring", "logits", "labels",
       entropy({.axis = 1, .ignore = 1, .weights = weights})},
      {"logit_cross_entropy, each", "logits", "labels",
       entropy({.agg = identity, .axis = 1, .ignore = 1, .weights = weights})},
      {"cross_entropy", "p", "labels",
       with(cross_entropy, {.axis = 1, .ignore = 1, .weights = weights, .eps = eps})},
      {"kl_divergence", "p", "soft", with(kl_divergence, {.axis = 1, .eps = eps})},
      {"focal_loss", "p", "labels", with(focal_loss, {.gamma = 1.5, .axis = 1, .eps = eps})},
      {"label_smoothing", "logits", "hot",
       [](In x, In y) {
         return logit_cross_entropy(x, label_smoothing(y, 0.1, {.axis = 1}), {.axis = 1});
       }},
      {"ctc_loss", "frames", "text", plain(ctc_loss)},
      {"ctc_loss, padded", "frames", "text",
       with(ctc_loss,
            {.input_lengths = Tensor({4, 7, 2}, {3}), .label_lengths = Tensor({3, 1, 0}, {3})})},
      {"softmax", "logits", "soft", [](In x, In y) { return softmax(f32(x), 1) * y; }, 1e-6},
      {"log_softmax", "logits", "soft", [](In x, In y) { return log_softmax(f32(x), 1) * y; },
       1e-6},
      {"logsumexp", "logits", "soft",
       [](In x, In /*y*/) {
         return logsumexp(f32(x), {.axis = {1, 3}});
       },
       1e-6},
  };
}

/// The loss, and the gradient of its sum.
std::pair<Tensor, Tensor> evaluate(const Target& on, const Loss& loss, In prediction, In target) {
  return on.prepare([&](In p, In y) {
    return std::pair(loss(p, y), gradient([&](In v) { return sum(loss(v, y)); }, p));
  })(prediction, target);
}

TEST(Losses, HaveTheirValuesAndGradients) {
  for (const Case& row : cases()) {
    SCOPED_TRACE(row.name);
    const auto check = [&](const Target& on, In p, In y, double tolerance) {
      const auto [value, slope] = evaluate(on, row.loss, p, y);
      EXPECT_TRUE(is_close(value, recorded("losses." + row.name), tolerance));
      EXPECT_TRUE(is_close(slope, recorded("losses." + row.name + ".gradient"), tolerance));
    };
    const std::string p = "losses." + row.prediction, y = "losses." + row.target;
    on_every_target([&](const Target& on) { check(on, recorded(p, on), recorded(y, on), 3e-6); },
                    sampled(row.name, {"huber_loss", "focal_loss"}));
    check({Device(), false}, recorded(p), recorded(y), row.f64_tolerance);
  }
}

TEST(Losses, WorkInF32ForHalves) {
  on_every_target([](const Target& on) {
    for (const Case& row : cases()) {
      SCOPED_TRACE(row.name);
      const Tensor p = bf16(recorded("losses." + row.prediction, on));
      const Tensor y = recorded("losses." + row.target, on);
      const Tensor value = on.prepare(row.loss)(p, y);
      EXPECT_EQ(value.dtype(), DType::f32);
      EXPECT_TRUE(is_close(value, row.loss(f32(cpu(p)), cpu(y)), 3e-6));
    }
  });
}

TEST(Losses, OfNothingAreZero) {
  for (const Case& row : cases()) {
    if (row.name.find("padded") != std::string::npos) continue;
    SCOPED_TRACE(row.name);
    const auto none = [](const std::string& name) {
      return slice(recorded("losses." + name), 0, {.stop = 0});
    };
    EXPECT_TRUE(holds(sum(row.loss(none(row.prediction), none(row.target))), {0}));
  }
}

TEST(Losses, SurviveCertainty) {
  constexpr double cap = 15.942385;  // -log of f32's epsilon.
  const struct {
    Loss loss;
    std::vector<float> prediction;
    double value;
  } rows[] = {
      {plain(cross_entropy), {0, 1}, cap},
      {with(cross_entropy, {.eps = 0}), {1, 0}, 0},
      {plain(kl_divergence), {1, 0}, 0},
      {with(focal_loss, {.gamma = 0.5}), {1, 0}, 0},
      {plain(binary_cross_entropy), {0, 1}, cap},
      {plain(binary_focal_loss), {0, 1}, cap},
      {plain(binary_focal_loss), {1, 0}, 0},
      {plain(logit_binary_cross_entropy), {inf, -inf}, 0},
      {plain(logit_binary_cross_entropy), {-200, 200}, 200},
      {plain(poisson_loss), {1, 0}, 0.5},
      {plain(msle), {1, 0}, 0},
  };
  on_every_target([&](const Target& on) {
    for (const auto& row : rows) {
      SCOPED_TRACE(&row - rows);
      const auto [value, slope] =
          evaluate(on, row.loss, on.tensor(row.prediction, {2}), on.tensor({1, 0}, {2}));
      EXPECT_TRUE(holds(value, {row.value}, 1e-5));
      EXPECT_TRUE(holds(isfinite(slope), {1, 1}));
    }
  });
}

TEST(Losses, LeaveIgnoredSamplesOut) {
  const ClassLossOptions options = {.ignore = 255, .weights = Tensor({3.f, 1.f}, {2})};
  on_every_target([&](const Target& on) {
    const Tensor p = on.tensor({0.5, 0.5, nan, nan}, {2, 2});
    for (const Loss& loss : {with(logit_cross_entropy, options), with(kl_divergence, options)}) {
      const auto [value, slope] = evaluate(on, loss, p, on.tensor<uint8_t>({0, 255}, {2}));
      EXPECT_TRUE(holds(value, {0.693147}));
      EXPECT_TRUE(holds(select(slope, 0, 1), {0, 0}));
      const auto none = evaluate(on, loss, p, on.tensor<uint8_t>({255, 255}, {2}));
      EXPECT_TRUE(holds(none.first, {0}));
      EXPECT_TRUE(holds(none.second, {0, 0, 0, 0}));
    }
  });
}

TEST(Losses, RefuseBadSettings) {
  const Tensor p = ones({2, 3});
  EXPECT_TRUE(fails_with<ShapeError>([&] { focal_loss(p, p, {.weights = ones({2})}); },
                                     {"focal_loss", "[3]", "[2]"}));
  EXPECT_TRUE(fails_with<ShapeError>([&] { hinge_loss(p, ones({3})); }, {"hinge_loss", "[2, 3]"}));
  EXPECT_TRUE(fails_with([&] { cross_entropy(p, p, {.ignore = 0}); }, {"indices"}));
  EXPECT_TRUE(fails_with([&] { huber_loss(p, p, {.delta = -1}); }, {"delta", "-1"}));
  EXPECT_TRUE(fails_with([&] { label_smoothing(p, 1); }, {"alpha"}));
}

TEST(Ctc, CountsThePathsOfOneSequence) {
  on_every_target([](const Target& on) {
    // Of the 8 paths through 3 frames, 6 spell "a", 1 spells "aa", and none "aaa".
    const auto run = [&](const std::vector<int>& labels, int64_t blank = -1) {
      return evaluate(on, with(ctc_loss, {.blank = blank}), zeros({3, 2}).to(on.device),
                      on.tensor(labels, {labels.size()}));
    };
    EXPECT_TRUE(holds(run({0}).first, {std::log(8.0 / 6)}));
    EXPECT_TRUE(holds(run({1, 1}, 0).first, {std::log(8)}));
    EXPECT_TRUE(holds(run({}).first, {std::log(8)}));
    EXPECT_TRUE(holds(run({0, 0, 0}).first, {inf}));
    EXPECT_TRUE(holds(run({0, 0, 0}).second, {0, 0, 0, 0, 0, 0}));
    EXPECT_TRUE(fails_with([&] { values_of(run({1}).first); }, {"blank", "class 1"}));
    EXPECT_TRUE(fails_with([&] { values_of(run({2}).first); }, {"from 0 to 1", "found 2"}));
  });
  EXPECT_TRUE(fails_with(
      [] {
        ctc_loss(zeros({3, 2}), arange(1), {.input_lengths = Tensor({4}, {})});
      },
      {"input_lengths", "0 to 3", "4"}));
}

TEST(Labels, GoToOneHotAndBack) {
  const std::vector<std::string> pets = {"cat", "dog", "other"};
  const Tensor rows = one_hot_batch<std::string>({"dog", "yak"}, pets, "other");
  EXPECT_EQ(rows.shape(), Shape({2, 3}));
  EXPECT_TRUE(holds(rows, {0, 1, 0, 0, 0, 1}));
  EXPECT_EQ(one_cold(rows, pets), std::vector<std::string>({"dog", "other"}));
  EXPECT_TRUE(holds(one_hot("cat", pets), {1, 0, 0}));
  EXPECT_TRUE(holds(one_hot(7, std::vector{3, 5}, 5), {0, 1}));
  EXPECT_TRUE(fails_with([&] { one_hot_batch<std::string>({"cat", "yak"}, pets); }, {"number 1"}));
  EXPECT_TRUE(fails_with([&] { one_hot("yak", pets, "emu"); }, {"not among"}));
  EXPECT_TRUE(fails_with<ShapeError>([&] { one_cold(ones({2}), pets); }, {"size 3", "[2]"}));
  EXPECT_TRUE(holds(label_smoothing(rows, 0.2, {.binary = true}), {.1, .9, .1, .1, .1, .9}));
  on_every_target([](const Target& on) {
    const auto [hot, cold, first] = on.prepare([](In labels) {
      return std::tuple(one_hot(labels, 3, 1), one_cold(one_hot(labels, 3, 1), 1),
                        one_cold(one_hot(labels, 3) * 0));
    })(recorded("losses.labels", on));
    EXPECT_TRUE(is_close(hot, recorded("losses.hot"), 0));
    EXPECT_TRUE(is_close(cold, recorded("losses.labels"), 0));
    EXPECT_TRUE(holds(max(first), {0}));
  });
}

}  // namespace
}  // namespace ferry::testing
