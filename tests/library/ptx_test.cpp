// The kernels that only a whole plan or a tensor's operation brings about.

#include <gmock/gmock.h>

#include "support/assembler.hpp"
#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

TEST(Ptx, OfATransformersStepAssembles) {
  if (!core::Assembler::is_installed()) GTEST_SKIP() << "ptxas is not on PATH";
  static auto& gpu = *new core::Assembler(90);
  const Device device = Internals::device(gpu);
  const Chain model = to(Chain{Embedding(20, 16), LayerNorm(16)}, device);
  const Optimiser optimiser = setup(Adam{}, model);
  const auto step = compile([&](const Tensor& ids) {
    const auto loss = [&] {
      const Tensor x = model(ids).to(DType::bf16);
      const Tensor y = dot_product_attention(x, x, x, {.need_weights = false, .nheads = 2}).y;
      return sum(cumsum(f32(y), 1));
    };
    update(optimiser, model, with_gradient(loss, model).gradients);
  });
  step(reshape(arange(18), {2, 9}).to(device));
  EXPECT_THAT(gpu.assembled,
              ::testing::IsSupersetOf({"attention", "attention_query_gradient",
                                       "attention_key_gradients", "row_wise", "multi_tensor"}));
}

TEST(Ptx, OfHoppersAttentionAssembles) {
  if (!core::Assembler::is_installed()) GTEST_SKIP() << "ptxas is not on PATH";
  static auto& gpu = *new core::Assembler(90);
  for (const int64_t heads : {1, 2}) {
    const Tensor x = zeros({2, 130, 128}, DType::bf16).to(Internals::device(gpu));
    const AttentionOptions options = {.need_weights = false, .nheads = heads, .causal = true};
    gradient([&](const Tensor& q) { return sum(dot_product_attention(q, x, x, options).y); }, x);
  }
  EXPECT_THAT(gpu.assembled,
              ::testing::IsSupersetOf({"hopper_attention", "hopper_attention_gradients"}));
}

TEST(Ptx, OfResidentRecurrencesAssembles) {
  if (!core::Assembler::is_installed()) GTEST_SKIP() << "ptxas is not on PATH";
  static auto& gpu = *new core::Assembler(90);
  const Device device = Internals::device(gpu);
  const LSTM layer = to(LSTM(8, 24), device);
  for (const DType dtype : {DType::f32, DType::bf16}) {
    gpu.assembled.clear();
    compile([&](const Tensor& x) {
      const Autocast products(dtype);
      return with_gradient([&] { return sum(f32(layer(x))); }, layer)
          .gradients[layer.cell.weight_hh];
    })(zeros({20, 6, 8}).to(device));
    EXPECT_THAT(gpu.assembled, ::testing::Contains("resident_scan"));
  }
}

}  // namespace
}  // namespace ferry::testing
