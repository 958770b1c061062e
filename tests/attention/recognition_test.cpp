#include <gmock/gmock.h>

#include "attention/agreement.hpp"
#include "support/plans_made.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using ::testing::HasSubstr;

constexpr int64_t batch = 4, heads = 6, length = 70, features = 8;

/// q, k and v are [batch, heads, length, features], and the bias is [heads, length, length].
struct Spelling {
  const char* name;
  Tensor (*f)(T q, T k, T v, T bias);
  const char* obstacle = nullptr;  ///< If it must not be taken.
};

Tensor products(T q, T k) { return matmul(q, swap_axes(k, -1, -2)); }
Tensor scores(T q, T k) { return products(q, k) / std::sqrt(features); }
Tensor causal(T like) { return make_causal_mask(like); }
Tensor row_sums(T x) { return sum(x, {.axis = -1, .keep_axes = true}); }
Tensor merged(T x) { return reshape(x, {-1, x.size(-2), x.size(-1)}); }

/// Each of the first two heads, three times over.
Tensor repeated(T x) {
  const Tensor few = unsqueeze(slice(x, 1, {0, 2}), 2);
  return reshape(broadcast_to(few, {batch, 2, 3, length, features}), x.shape());
}

const Spelling spellings[] = {
    {"plainly", [](T q, T k, T v, T) { return matmul(softmax(scores(q, k)), v); }},
    {"with a scale on each side, and a guard",
     [](T q, T k, T v, T bias) {
       const Tensor keys = reshape(swap_axes(merged(k), 1, 2), {batch, heads, features, length});
       const Tensor weights = softmax(matmul(q * 0.5, 0.25 * keys) + bias);
       return matmul(where(isnan(weights), 0, weights), v);
     }},
    {"with its own softmax",
     [](T q, T k, T v, T bias) {
       const Tensor x = bias - scores(q, k) * -1, top = max(x, {.axis = -1, .keep_axes = true});
       return matmul(exp(x - top) * (1 / row_sums(exp(x - top))), v);
     }},
    {"masked with infinity",
     [](T q, T k, T v, T) {
       return matmul(softmax(where(causal(q), scores(q, k), -INFINITY)), v);
     }},
    {"filled with a number, and then biased",
     [](T q, T k, T v, T bias) {
       return matmul(softmax(0.5 * where(bias > 1, -3, scores(q, k)) + bias), v);
     }},
    {"capped", [](T q, T k, T v, T) { return matmul(softmax(3 * tanh(scores(q, k) / 3)), v); }},
    {"with a temperature for each head",
     [](T q, T k, T v, T bias) {
       const Tensor scale = reshape(select(select(bias, 2, 0), 1, 0), {heads, 1, 1});
       return matmul(softmax(scores(q, k) * scale), v);
     }},
    {"with repeated heads",
     [](T q, T k, T v, T) { return matmul(softmax(scores(q, repeated(k))), repeated(v)); }},
    {"with keys that are repeated, scaled and only then rounded",
     [](T q, T k, T v, T) {
       const Tensor wide = k.to(k.dtype() == DType::f64 ? DType::f64 : DType::f32);
       const Tensor keys = (0.25 * repeated(wide + wide)).to(k.dtype());
       return matmul(softmax(products(q, keys)), v);
     }},
    {"with the heads in the batch, and a mask for each window",
     [](T q, T k, T v, T bias) {
       const Tensor windows = reshape(scores(merged(q), merged(k)), {2, 2, heads, length, length});
       const Tensor masks = reshape(slice(bias, 0, {0, 2}), {2, 1, length, length});
       return reshape(matmul(softmax(merged(windows + bias + masks)), merged(v)), q.shape());
     }},
    {"transposed",
     [](T q, T k, T v, T) {
       return swap_axes(matmul(swap_axes(v, 2, 3), softmax(scores(k, q), 2)), 2, 3);
     }},
    {"with its weights masked",
     [](T q, T k, T v, T) { return matmul(where(causal(q), 2 * softmax(scores(q, k)), 0), v); }},
    {"from thirds of one tensor",
     [](T q, T k, T v, T) {
       const Tensors parts = unstack(stack({q, k, v}, 3), 3);
       return matmul(softmax(scores(parts[2], parts[0])), parts[1]);
     }},
    {"along the queries", [](T q, T k, T v, T) { return matmul(softmax(scores(q, k), 2), v); },
     "not along the axis"},
    {"with a stopped gradient",
     [](T q, T k, T v, T bias) { return matmul(softmax(stop_gradient(scores(q, k)) + bias), v); },
     "a gradient is stopped"},
    {"with weights that are not followed",
     [](T q, T k, T v, T) {
       return matmul(without_gradient([&] { return softmax(scores(q, k)); }), v);
     },
     "a gradient is stopped"},
    {"with other scores", [](T q, T k, T v, T) { return matmul(softmax(abs(scores(q, k))), v); },
     "`abs` is applied before"},
    {"with learned gains",
     [](T q, T k, T v, T bias) { return matmul(softmax(scores(q, k)) * bias, v); },
     "needs a gradient"},
};

Tensors inputs() {
  seed(2);
  const Shape shape = {batch, heads, length, features};
  return {randn(shape), randn(shape), randn(shape), randn({heads, length, length}), randn(shape)};
}

Function function_of(const Spelling& spelling) {
  return with_gradients(
      [f = spelling.f](const Tensors& in) { return f(in[0], in[1], in[2], in[3]); }, 4);
}

TEST(Recognition, ChangesNoResultOrGradient) {
  for (const Spelling& spelling : spellings) {
    SCOPED_TRACE(spelling.name);
    for (const Device& device : devices()) {
      if (compiles_slowly(device)) continue;
      const bool has_halves = device != Device() && spelling.obstacle == nullptr;
      expect_agreement(function_of(spelling), function_of(spelling), inputs(), device,
                       has_halves ? DType::f16 : DType::f32, true);
    }
  }
}

TEST(Recognition, LeavesNoProductOrSaysWhy) {
  for (const Spelling& spelling : spellings) {
    SCOPED_TRACE(spelling.name);
    std::string kernels;
    const std::string log =
        compile_log([&] { kernels = kernels_of(function_of(spelling), inputs()); });
    if (spelling.obstacle != nullptr) {
      EXPECT_THAT(log, HasSubstr(spelling.obstacle));
      continue;
    }
    EXPECT_THAT(kernels, HasSubstr("attention gradient"));
    EXPECT_THAT(kernels + log, Not(AnyOf(HasSubstr("matmul"), HasSubstr("not taken"))));
  }
}

TEST(Recognition, FindsTheAttentionOfBothOfPyTorchsExporters) {
  for (const std::string name : {"attention-opset14", "attention-dynamo"}) {
    const OnnxModel model = load_onnx(beside_program("fixtures/exported/" + name + "/model.onnx"));
    Tensors in;
    for (const OnnxPort& port : model.inputs()) {
      Shape shape;
      for (const OnnxAxis& axis : *port.shape) shape.push_back(axis.size >= 0 ? axis.size : 5);
      in.push_back(ones(shape, *port.dtype));
    }
    std::string kernels;
    const std::string log = compile_log(
        [&] { kernels = kernels_of([&](const Tensors& x) { return model.run(x); }, in); });
    EXPECT_THAT(kernels, HasSubstr("attention")) << name;
    EXPECT_THAT(log, Not(HasSubstr("not taken"))) << name;
  }
}

TEST(Recognition, KeepsWhatAQueryWithoutKeysGives) {
  const Tensor x = randn({3, 4}), open = unsqueeze(arange(3) > 0, 1) & (arange(3) >= 0);
  for (const bool is_guarded : {false, true}) {
    const auto f = [&](T q) {
      const Tensor weights = softmax(where(open, products(q, q), -INFINITY));
      return matmul(is_guarded ? where(isnan(weights), 0, weights) : weights, x);
    };
    for (const Tensor& q : {x, where(unsqueeze(arange(3) == 1, 1), INFINITY, x)})
      EXPECT_TRUE(is_close(compile(f)(q), f(q), 1e-6)) << is_guarded;
  }
}

TEST(Recognition, DropsTheWeightsThatDropoutWould) {
  const Function f = function_of(
      {"", [](T q, T k, T v, T) { return matmul(dropout(softmax(scores(q, k)), 0.3), v); }});
  const Tensors wanted = f(inputs()), found = compile(f)(inputs());
  for (size_t i = 0; i < wanted.size(); ++i) EXPECT_TRUE(is_close(found[i], wanted[i], 1e-5));
}

TEST(Recognition, DoesNotCompileAgainForEachNewScale) {
  double scale = 1;
  const auto f = [&](T x) { return matmul(softmax(products(x, x) * scale), x); };
  const auto compiled = compile(f);
  const Tensor x = randn({5, 4});
  const auto anneal = [&] {
    for (scale = 1; scale > -1; scale -= 0.25) EXPECT_TRUE(is_close(compiled(x), f(x), 1e-5));
  };
  EXPECT_EQ(plans_made(anneal).size(), 2);
}

}  // namespace
}  // namespace ferry::testing
