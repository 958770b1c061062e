// Recurrent layers, which a GPU runs as one resident kernel each way.

#include <gmock/gmock.h>

#include "backends/gpu/recurrent/division.hpp"
#include "support/comparing.hpp"
#include "support/fusing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

struct Sizes {
  int64_t batch, units;
  DType dtype;
};

template <class Layer>
Tensors values_and_slopes(const Layer& layer, const Param& input, T lengths, bool reverse) {
  Tensor y;
  const auto loss = [&] {
    y = layer.run(input, {.lengths = lengths, .reverse = reverse}).y;
    return sum(square(y.to(DType::f32) + 1));
  };
  const Gradients slopes = with_gradient(loss, std::tuple(input, layer)).gradients;
  return {y, slopes[input], slopes[layer.cell.weight_hh], slopes[layer.cell.bias_hh]};
}

template <class Layer>
void expect_as_in_f64(const Device& device, const Sizes& sizes, bool has_lengths) {
  SCOPED_TRACE(::testing::Message()
               << sizes.batch << " by " << sizes.units << " on " << device.name());
  seed(0);
  const Layer layer(5, sizes.units);
  const Tensor x = randn({sizes.batch, 6, 5});
  const Tensor lengths = has_lengths ? floor(7 * rand({sizes.batch})).to(DType::i64) : Tensor();
  const Tensors expected = values_and_slopes(f64(layer), Param(f64(x)), lengths, has_lengths);
  const Layer there = to(layer, device);
  const Tensors found = compile([&, input = Param(x.to(device))] {
    const Autocast products(sizes.dtype);
    return values_and_slopes(there, input, has_lengths ? lengths.to(device) : lengths, has_lengths);
  })();
  for (size_t i = 0; i < found.size(); ++i) {
    const Tensor exact = f64(expected[i]), error = f64(cpu(found[i])) - exact;
    EXPECT_LT(sqrt(sum(square(error)) / sum(square(exact))).item<double>(),
              sizes.dtype == DType::f32 ? 1e-5 : 2e-2)
        << "result " << i;
  }
}

TEST(Recurrences, AgreeWithF64OnEveryGpu) {
  int tried = 0;
  for (const Device& device : devices()) {
    const core::GpuTarget* target = core::target_of(Internals::backend(device));
    if (target == nullptr) continue;
    ++tried;
    expect_as_in_f64<LSTM>(device, {3, 7, DType::f32}, true);
    expect_as_in_f64<RNN>(device, {9, 20, DType::bf16}, false);
    if (!target->has_cooperative_launch) continue;
    for (const Sizes& sizes :
         {Sizes{1, 100, DType::f32}, Sizes{21, 333, DType::f32}, Sizes{64, 512, DType::bf16},
          Sizes{5, 1000, DType::bf16}, Sizes{300, 72, DType::f16}}) {
      expect_as_in_f64<LSTM>(device, sizes, sizes.batch % 2 == 1);
      expect_as_in_f64<GRU>(device, sizes, sizes.batch % 2 == 0);
      expect_as_in_f64<GRUv3>(device, sizes, false);
    }
  }
  if (tried == 0) GTEST_SKIP() << "there is no GPU";
}

/// Those of a training step's loops.
template <class Layer>
std::vector<core::Problem> loops_of(int64_t batch, int64_t units) {
  const Layer layer(8, units);
  const auto step = [&](Trace& trace) {
    const Tensor x = trace.add_input(Internals::backend(Device()),
                                     {DType::f32, core::row_major_layout({batch, 16, 8})});
    const Autocast products(DType::bf16);
    const Gradients slopes = with_gradient([&] { return sum(f32(layer(x))); }, layer).gradients;
    return slopes[layer.cell.weight_hh] + unsqueeze(slopes[layer.cell.bias_hh], 1);
  };
  std::vector<core::Problem> loops;
  for (const core::Group& group : groups_of(step, &hopper)) {
    if (std::holds_alternative<core::Scan>(group.root)) loops.push_back(group.problem());
  }
  return loops;
}

TEST(Recurrences, StayOnTheChipWhereTheirWeightsFit) {
  core::GpuTarget target = hopper;
  target.multiprocessors = 132;
  target.shared_bytes = 227 << 10;
  const auto products_on_chip = [&](const std::vector<core::Problem>& loops) {
    std::vector<size_t> counts;
    for (const core::Problem& loop : loops) {
      const auto division =
          core::gpu::RecurrenceDivision::of(core::Recurrence::of(loop).value(), target, false);
      counts.push_back(division ? division->products.size() : 0);
    }
    return counts;
  };
  using ::testing::ElementsAre;
  // The backward loop has no product for the weights' gradient.
  EXPECT_THAT(products_on_chip(loops_of<LSTM>(64, 512)), ElementsAre(1, 1));
  EXPECT_THAT(products_on_chip(loops_of<GRU>(3, 100)), ElementsAre(1, 1));
  EXPECT_THAT(products_on_chip(loops_of<GRUv3>(16, 256)), ElementsAre(2, 2));
  EXPECT_THAT(products_on_chip(loops_of<RNN>(4096, 2048)), ElementsAre(0, 0));
}

TEST(Recurrences, AreOnlyLoopsThatKeepEachUnitApart) {
  const auto is_one = [](const std::function<Tensor(T)>& next) {
    const auto loop = [&](Trace& trace) {
      const Tensor xs = trace.add_input(Internals::backend(Device()),
                                        {DType::f32, core::row_major_layout({8, 4, 16})});
      const auto step = [&](T x, T state) { return std::pair(state, next(state) + x); };
      return scan(step, xs, select(xs, 0, 0)).y;
    };
    return std::ranges::any_of(groups_of(loop, &hopper), [](const core::Group& group) {
      return std::holds_alternative<core::Scan>(group.root) &&
             core::Recurrence::of(group.problem());
    });
  };
  EXPECT_TRUE(is_one([](T state) { return 0.9 * state; }));
  EXPECT_FALSE(is_one([](T state) { return flip(state, 0); }));
  EXPECT_FALSE(is_one([](T state) { return flip(state, 1); }));
  EXPECT_FALSE(is_one([](T state) { return softmax(state); }));
  EXPECT_FALSE(is_one([](T state) { return matmul(matmul(state, transpose(state)), state); }));
}

}  // namespace
}  // namespace ferry::testing
