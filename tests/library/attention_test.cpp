#include "tensor/ops/attention.hpp"

#include "compile/dispatch.hpp"
#include "support/comparing.hpp"
#include "tensor/ops/composite.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

struct Case {
  const char* name;
  int64_t queries, keys, heads, features;
  DType dtype;
  enum { none, random, causal } mask;
};

/// The formula in f64, and the fused kernels where a device has them.
class FusedAttention : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const Device& device : devices()) {
      const Tensor x = zeros({1, 1, 1, 8}, DType::bf16);
      const std::vector qkv(3, Internals::data(x).operand);
      if (core::claims(Internals::backend(device), attention_composite(x, x, 1), qkv))
        fusing.push_back(device);
    }
    if (fusing.empty()) GTEST_SKIP() << "no device has tensor cores";
    seed(3);
  }

  /// `f` has its arguments in `dtype`, which hold the same numbers as those of the reference.
  static void expect_agreement(const std::function<Tensors(const Tensors&)>& f,
                               const Tensors& inputs, const Device& device, DType dtype,
                               bool compiled) {
    Tensors exact, narrow;
    for (const Tensor& input : inputs) {
      const Tensor rounded = is_floating(input.dtype()) ? input.to(dtype) : input;
      narrow.push_back(rounded.to(device));
      exact.push_back(is_floating(input.dtype()) ? rounded.to(DType::f64) : input);
    }
    const Tensors wanted = f(exact);
    const Tensors found = compiled ? compile(f)(narrow) : f(narrow);
    // The weights and the results are each rounded once.
    const double tolerance = dtype == DType::bf16 ? 0x1p-6 : 0x1p-9;
    const auto length = [](T x) { return sqrt(sum(square(x))).item<double>(); };
    for (size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_TRUE(is_close(found[i], wanted[i], tolerance)) << "result " << i;
      // That allows much beside small values, as an average over many keys is.
      EXPECT_LT(length(cpu(found[i]).to(DType::f64) - wanted[i]), tolerance / 2 * length(wanted[i]))
          << "result " << i;
    }
  }

  std::vector<Device> fusing;
};

TEST_F(FusedAttention, MatchesItsFormulaForwardAndBackward) {
  // Emulation is slow to compile, and gets the first three.
  const Case cases[] = {
      {"masked, across sequences", 19, 21, 2, 8, DType::f16, Case::random},
      {"causal", 37, 37, 1, 16, DType::bf16, Case::causal},
      {"one query", 1, 130, 2, 40, DType::f16, Case::none},
      {"as in a ViT", 197, 197, 3, 64, DType::bf16, Case::none},
      {"wide heads", 70, 33, 1, 128, DType::bf16, Case::random},
      {"causal, over several blocks", 300, 300, 2, 64, DType::f16, Case::causal},
  };
  for (const Device& device : fusing) {
    for (const Case& test :
         std::span(cases).first(compiles_slowly(device) ? 3 : std::size(cases))) {
      const auto sequence = [&](int64_t length) {
        return randn({2, length, test.heads * test.features});
      };
      // Under the random mask, the first query may attend to nothing.
      const Tensor query = unsqueeze(arange(test.queries), 1);
      const Tensor mask = test.mask == Case::causal
                              ? arange(test.keys) <= query
                              : (rand({2, 1, test.queries, test.keys}) < 0.7) & (query > 0);
      const auto f = [&](const Tensors& in) {
        AttentionOptions options{.need_weights = false, .nheads = test.heads};
        if (test.mask != Case::none) options = {in[4], in[5], false, test.heads};
        const std::vector<Param> qkv = {Internals::derived_param(in[0]),
                                        Internals::derived_param(in[1]),
                                        Internals::derived_param(in[2])};
        const auto attended = [&] {
          return dot_product_attention(qkv[0], qkv[1], qkv[2], options).y;
        };
        const Gradients grads =
            with_gradient([&] { return sum(attended() * in[3]); }, qkv).gradients;
        return Tensors{attended(), grads[qkv[0]], grads[qkv[1]], grads[qkv[2]]};
      };
      const Tensors inputs = {sequence(test.queries),
                              sequence(test.keys),
                              sequence(test.keys),
                              sequence(test.queries),
                              mask,
                              randn({test.heads, 1, test.keys})};
      for (const bool compiled : {true, false}) {
        SCOPED_TRACE(::testing::Message()
                     << test.name << " on " << device.name() << (compiled ? ", compiled" : ""));
        if (compiled || !compiles_slowly(device))
          expect_agreement(f, inputs, device, test.dtype, compiled);
      }
    }
  }
}

TEST_F(FusedAttention, AsAnyCompositeIsDecomposedOnlyWhereItIsNotClaimedAndForItsGradient) {
  int decomposed = 0;
  const auto decomposition = [&](const Tensors& in) {
    ++decomposed;
    return weighted_values(softmax(matmul(f32(in[0]), swap_axes(f32(in[1]), -1, -2)) / 2), in[2]);
  };
  const Tensors given = {f16(randn({1, 1, 4, 8})), f16(randn({1, 1, 4, 8}))};
  const auto on = [&](const Device& device, int expected) {
    decomposed = 0;
    const Tensor q = given[0].to(device);
    const auto attended = [&](T v) {
      return apply_composite({attention_composite(q, q, 0.5), {q, q, v, Tensor()}, decomposition});
    };
    const ValueAndPullback found = pullback(attended, given[1].to(device));
    EXPECT_EQ(decomposed, expected) << device.name();
    return Tensors{found.value, found.back(q)};
  };
  const Tensors wanted = on(Device(), 1);
  for (const Device& device : fusing) {
    const Tensors found = on(device, 0);
    for (size_t i = 0; i < wanted.size(); ++i) EXPECT_TRUE(is_close(found[i], wanted[i], 0x1p-9));
  }
}

TEST_F(FusedAttention, HasGradientsOfPackedInputsOfTheBiasAndOfGradients) {
  const auto attended = [](T qkv, T bias) {
    if (qkv.dtype() != DType::f64) return fused_attention(qkv, bias.to(DType::f32), 0.25);
    return matmul(
        softmax(0.25 * matmul(select(qkv, 3, 0), swap_axes(select(qkv, 3, 1), -1, -2)) + bias),
        select(qkv, 3, 2));
  };
  const auto f = [&](const Tensors& in) {
    const auto of_qkv = [&](T x) {
      return gradient([&](T qkv) { return sum(attended(qkv, in[1]) * in[2]); }, x);
    };
    return Tensors{of_qkv(in[0]),
                   gradient([&](T bias) { return sum(attended(in[0], bias) * in[2]); }, in[1]),
                   gradient([&](T x) { return sum(of_qkv(x) * in[0]); }, in[0]) / 4};
  };
  for (const Device& device : fusing) {
    if (compiles_slowly(device))
      GTEST_SKIP() << "it takes a real GPU to compile all these kernels in good time";
    expect_agreement(f, {randn({2, 2, 37, 3, 16}), randn({1, 2, 37, 37}), randn({2, 2, 37, 16})},
                     device, DType::f16, true);
  }
}

}  // namespace
}  // namespace ferry::testing
