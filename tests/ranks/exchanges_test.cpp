#include <sys/wait.h>
#include <unistd.h>

#include <cmath>

#include "compile/profile.hpp"
#include "ranks.hpp"

namespace ferry::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::ThrowsMessage;

float own() { return static_cast<float>(job().rank() + 1); }
float last() { return static_cast<float>(job().count()); }
float total() { return last() * (last() + 1) / 2; }

Tensor placed(const Tensor& x) { return x.to(default_device()); }
std::vector<float> floats(const Tensor& x) { return x.to_vector<float>(); }

// The fake CUDA driver can run the kernels of the tests in this suite.

TEST(Transfers, SumAndBroadcast) {
  const Tensor x = placed(Tensor({own(), -own()}, {2}));
  EXPECT_THAT(floats(job().allreduce(x)), ElementsAre(total(), -total()));
  EXPECT_THAT(floats(job().broadcast(x, job().count() - 1)), ElementsAre(last(), -last()));
  EXPECT_THAT(floats(x), ElementsAre(own(), -own()));
}

TEST(Transfers, IntegersKeepEveryBit) {
  constexpr int64_t large = (int64_t{1} << 60) + 1;
  const Tensor x = placed(Tensor({large + job().rank()}, {}));
  EXPECT_EQ(job().allreduce(x, Combine::max).item<int64_t>(), large + job().count() - 1);
  EXPECT_EQ(job().allreduce(x, Combine::min).item<int64_t>(), large);
  EXPECT_EQ(job().allreduce(placed(Tensor({1}, {}))).item<int>(), job().count());
}

TEST(Transfers, APlanExchangesOnEveryCall) {
  const auto step = compile([&](const Tensor& x) {
    return job().allreduce(job().allreduce(x * 2) + x) + job().broadcast(x);
  });
  for (const float call : {1.f, 2.f, 3.f}) {
    EXPECT_THAT(floats(step(placed(full({3}, call * own())))),
                Each(call * ((2 * last() + 1) * total() + 1)));
  }
}

TEST(Transfers, APlanKeepsTheirOrderAndThoseThatItDoesNotUse) {
  const auto step = compile([](const Tensor& x) {
    const Tensor first = job().allreduce(x), second = job().allreduce(x * 10);
    // Even a constant takes part each time, since another rank's may not be one.
    const Tensor third = job().allreduce(job().rank() == 0 ? x : placed(zeros({2})));
    return job().rank() == 0 ? second + third : first;
  });
  for (const float call : {1.f, 2.f}) {
    EXPECT_THAT(floats(step(placed(full({2}, call * own())))),
                Each(call * (job().rank() == 0 ? 10 * total() + 1 : total())));
  }
}

TEST(Transfers, OneRankMayTraceOrCaptureAgainByItself) {
  const State sums(placed(zeros({1})));
  const auto step = compile(
      [&](const Tensor& x) { sums.set(sums + job().allreduce(slice(x * 2, 0, {.stop = 1}))); });
  const Tensor batch = placed(full({4}, own()));
  step(batch);
  // A share of the last batch may be smaller on just one rank.
  step(own() == last() ? placed(full({3}, own())) : batch);
  // A value that is kept makes its cell move.
  const Tensor kept = job().rank() == 0 ? sums.value() : Tensor();
  step(batch);
  step(batch);
  EXPECT_THAT(floats(sums), ElementsAre(8 * total()));
}

TEST(Transfers, OneRankMayProfileByItself) {
  const auto step = compile([](const Tensor& x) { return job().allreduce(x * 2); });
  std::optional<core::Profile> profile;
  if (job().rank() == 0) profile.emplace();
  EXPECT_THAT(floats(step(placed(full({1}, own())))), ElementsAre(2 * total()));
}

TEST(Transfers, MoreThanThePinnedBufferHolds) {
  constexpr int64_t count = (8 << 20) + 3;
  std::vector<float> values(count);
  values[0] = values[count - 4] = values[count - 1] = own();
  const std::vector<float> sums = floats(job().allreduce(placed(Tensor(values, {count}))));
  EXPECT_THAT(std::vector(sums.end() - 5, sums.end()), ElementsAre(0, total(), 0, 0, total()));
  EXPECT_EQ(sums[0], total());
}

TEST(Exchanges, EveryDtypeAndWayToCombine) {
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16, DType::i64, DType::i32,
                            DType::i16, DType::i8, DType::u8}) {
    SCOPED_TRACE(to_string(dtype));
    const Tensor x = placed(full({3}, own(), dtype));
    EXPECT_EQ(job().allreduce(x).dtype(), dtype);
    EXPECT_THAT(floats(job().allreduce(x)), Each(total()));
    EXPECT_THAT(floats(job().allreduce(x, Combine::max)), Each(last()));
    EXPECT_THAT(floats(job().allreduce(x, Combine::min)), Each(1));
    EXPECT_THAT(floats(job().broadcast(x)), Each(1));
    if (is_floating(dtype)) {
      EXPECT_THAT(floats(job().allreduce(x, Combine::mean)), Each(total() / last()));
    }
  }
  const Tensor votes = placed(Tensor(std::vector{true, own() == last(), false}, {3}));
  EXPECT_THAT(job().allreduce(votes, Combine::max).to_vector<bool>(),
              ElementsAre(true, true, false));
}

TEST(Exchanges, NanOnOneRankReachesAll) {
  for (int rank = 0; rank < job().count(); ++rank) {
    const Tensor x = placed(Tensor({rank == job().rank() ? NAN : 1.f, -INFINITY}, {2}));
    for (const Combine combine : {Combine::sum, Combine::max, Combine::min}) {
      EXPECT_THAT(floats(job().allreduce(x, combine)), ElementsAre(IsNan(), -INFINITY));
    }
  }
}

TEST(Exchanges, RanksMayHoldATensorInDifferentLayouts) {
  const Tensor x = job().rank() == 0 ? placed(Tensor({1.f, 2.f, 3.f, 4.f}, {2, 2}))
                                     : transpose(placed(Tensor({1.f, 3.f, 2.f, 4.f}, {2, 2})));
  EXPECT_THAT(floats(job().allreduce(x, Combine::mean)), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(floats(job().allreduce(select(x, 0, 1), Combine::mean)), ElementsAre(3, 4));
  EXPECT_THAT(floats(job().allreduce(placed(arange(2)))), ElementsAre(0, last()));
  EXPECT_EQ(job().allreduce(placed(zeros({0, 3}))).shape(), Shape({0, 3}));
}

TEST(Exchanges, ReduceChangesOnlyTheRoot) {
  const Tensor sum = job().reduce(placed(full({}, own())), Combine::sum, job().count() - 1);
  EXPECT_EQ(sum.item<float>(), own() == last() ? total() : own());
}

TEST(Exchanges, AForkedChildIsRefused) {
  if (job().transport(Device()) == "none") GTEST_SKIP() << "there is no launcher";
  const Tensor x = ones({1});
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      job().broadcast(x);
    } catch (const Error& error) {
      _exit(std::string_view(error.what()).starts_with("A forked child") ? 0 : 1);
    }
    _exit(1);
  }
  int status = 1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Exchanges, MistakesAreNamed) {
  EXPECT_THAT([] { job().broadcast(ones({2}), job().count()); },
              ThrowsMessage<Error>(HasSubstr("expected a root from 0")));
  EXPECT_THAT([] { job().allreduce(arange(2), Combine::mean); },
              ThrowsMessage<ShapeError>(HasSubstr("floating")));
  if (job().count() == 1) return;
  EXPECT_THAT([] { job().synchronize(Dense(2, 1 + job().rank())); },
              ThrowsMessage<Error>(HasSubstr("models differ")));
  EXPECT_THAT([] { (void)job().shard({.shuffle = true, .seed = job().rank()}); },
              ThrowsMessage<Error>(HasSubstr("options differ")));
  EXPECT_THAT([] { Ranks(); }, ThrowsMessage<Error>(HasSubstr("once")));
}

}  // namespace
}  // namespace ferry::testing
