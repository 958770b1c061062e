// The layers that ONNX Runtime's optimiser joins into one node. ferry's fusion joins them again.

#include "ferry/normalisation.hpp"
#include "onnx/operators/quantised/codes.hpp"

namespace ferry::onnx {
namespace {

constexpr double usual_epsilon = 1e-12F;

Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double eps) {
  return plus_bias(LayerNorm(x.size(-1), {.affine = false, .eps = eps})(x) * scale, shift);
}

template <Tensor (*f)(const Tensor&)>
Results after_bias(const Call& call) {
  return f(plus_bias(call[0], call[1]));
}

Lowering prepare_quick_gelu(Attributes& attributes) {
  return [alpha = attributes.real("alpha", 1.702F)](const Call& call) {
    return alpha == 1 ? swish(call[0]) : call[0] * sigmoid(alpha * call[0]);
  };
}

Results split_gelu(const Call& call) {
  const Tensor x = call[0] + call[1];
  const std::vector<Tensor> halves = split(x, Integers(2, x.size(-1) / 2), -1);
  return halves[0] * gelu_erf(halves[1]);
}

Results bias_add(const Call& call) { return call[0] + call[1] + call[2]; }

template <bool is_centred>
Lowering prepare_skip_norm(Attributes& attributes) {
  if (attributes.has_output(1) || attributes.has_output(2))
    attributes.refuse("with its statistics as outputs");
  return [eps = epsilon_of(attributes, usual_epsilon)](const Call& call) -> Results {
    const Tensor x = plus_bias(call[0], call[is_centred ? 4 : 3]) + call[1];
    const Tensor y = is_centred ? layer_norm(x, call[2], call[3], eps)
                                : RMSNorm(x.size(-1), {.affine = false, .eps = eps})(x) * call[2];
    return {y, Tensor(), Tensor(), x};
  };
}

/// The quantised one has a scale for each of its five weights, and then a zero point for each.
template <bool is_quantised>
Lowering prepare_embedding(Attributes& attributes) {
  enum Input {
    words,
    segments,
    word_table,
    position_table,
    segment_table,
    scale,
    shift,
    mask,
    places
  };
  attributes.ignore("mask_index_type");
  return [eps = epsilon_of(attributes, usual_epsilon)](const Call& call) -> Results {
    const auto real = [&](const Tensor& x, int input) {
      return is_quantised ? Quantised{x, call[input + 6], call[input + 11]}.dequantised()
                          : widened(x);
    };
    const auto rows = [&](int table, const Tensor& ids) {
      return real(gather(call[table], ids), table);
    };
    const Shape& shape = call.shape(words);
    expect(shape.rank() == 2, "ids [batch, length], found shape {}", shape);
    Tensor x = rows(word_table, call[words]) +
               rows(position_table,
                    !is_quantised && call.has(places) ? call[places] : call.positions(shape[1]));
    if (call.has(segments)) x += rows(segment_table, call[segments]);
    const Tensor lengths =
        call.has(mask) ? sum(call[mask] == 1, {.axis = 1}) : filled(x, {shape[0]}, 0);
    return {layer_norm(x, real(call[scale], scale), real(call[shift], shift), eps),
            lengths.to(DType::i32), x};
  };
}

Lowering prepare_matmul(Attributes& attributes) {
  const auto factor = [&](const char* turn, const char* batch) {
    return [turns = attributes.flag(turn), moves_batch = attributes.flag(batch)](Tensor x) {
      const int last = x.rank() - 1;
      if (moves_batch && last > 1) x = permute(x, joined(axes_from(1, last), {0, last}));
      return turns && last > 0 ? swap_axes(x, -1, -2) : x;
    };
  };
  return [left = factor("transA", "transBatchA"), right = factor("transB", "transBatchB"),
          alpha = attributes.real("alpha", 1)](const Call& call) {
    const Tensor y =
        product(left(call[0]), right(call[1]), {.is_wide = alpha != 1 || !call.is_rounded()});
    return alpha == 1 ? y : y * alpha;
  };
}

Activation activation_of(Attributes& attributes, std::deque<double> alphas,
                         std::deque<double> betas) {
  const std::string name = attributes.text("activation");
  return name.empty() ? Activation(identity) : named_activation(attributes, name, alphas, betas);
}

Lowering prepare_gemm(Attributes& attributes) {
  const auto list = [&](const char* name) {
    return attributes.has(name) ? std::deque{attributes.real(name, 0)} : std::deque<double>();
  };
  return [f = activation_of(attributes, list("activation_alpha"), list("activation_beta")),
          gemm = lowering_of("Gemm", attributes)](const Call& call) {
    return f(gemm(call).tensors[0]);
  };
}

Lowering prepare_conv(Attributes& attributes) {
  const std::vector<double> numbers = attributes.reals("activation_params");
  const auto from = [&](size_t i) {
    return i < numbers.size() ? std::deque{numbers[i]} : std::deque<double>();
  };
  return [f = activation_of(attributes, from(0), from(1)), conv = lowering_of("Conv", attributes)](
             const Call& call) { return f(plus_bias(conv(call).tensors[0], call[3])); };
}

}  // namespace

Operators microsoft_layer_operators() {
  return {
      {"com.microsoft.BiasAdd", 0, "xwx", plain<bias_add>},
      {"com.microsoft.BiasGelu", 0, "xw", plain<after_bias<gelu_erf>>},
      {"com.microsoft.BiasSplitGelu", 0, "xw", plain<split_gelu>},
      {"com.microsoft.EmbedLayerNormalization", 0, "xXwwWwwXX", prepare_embedding<false>, 3},
      {"com.microsoft.FastGelu", 0, "xW", plain<after_bias<gelu_tanh>>},
      {"com.microsoft.FusedConv", 0, "xwWX", prepare_conv},
      {"com.microsoft.FusedGemm", 0, "wwW", prepare_gemm},
      {"com.microsoft.FusedMatMul", 0, "ww", prepare_matmul},
      {"com.microsoft.Gelu", 0, "x", plain<after_bias<gelu_erf>>},
      {"com.microsoft.QEmbedLayerNormalization", 0, "xXqqQqqXssSssxxXxx", prepare_embedding<true>,
       2},
      {"com.microsoft.QuickGelu", 0, "x", prepare_quick_gelu},
      {"com.microsoft.SkipLayerNormalization", 0, "xxwWW", prepare_skip_norm<true>, 4},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 0, "xxwW", prepare_skip_norm<false>, 4},
  };
}

}  // namespace ferry::onnx
