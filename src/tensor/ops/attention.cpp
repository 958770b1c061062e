#include "tensor/ops/attention.hpp"

#include <algorithm>
#include <cmath>

#include "base/lists.hpp"
#include "ferry/autocast.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/pullback.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/autodiff/shared_rule.hpp"
#include "tensor/ops/products.hpp"

namespace ferry {
namespace {

constexpr size_t offsets_input = 3;

/// The kernels read each row in pieces of 16 bytes.
Tensor aligned(const Tensor& x) {
  const core::Layout& layout = layout_of(x);
  const auto is_whole = [](int64_t elements) { return elements % 8 == 0; };
  const bool is_so = layout.strides[3] == 1 && is_whole(layout.offset) &&
                     std::all_of(layout.strides.begin(), layout.strides.begin() + 3, is_whole);
  return is_so ? x : copy_in_order(x, {0, 2, 1, 3});
}

Tensor transposed(const Tensor& x) { return swap_axes(x, -1, -2); }

Tensor wide_product(const Tensor& a, const Tensor& b) {
  return matmul_with(a, b, {.is_wide = true});
}

core::Composite gradient_composite(const Tensor& q, const Tensor& k, double scale) {
  const Shape packed = {q.size(0), q.size(1), std::max(q.size(2), k.size(2)), 3, q.size(3)};
  return {.name = "attention gradient",
          .attributes = {scale},
          .result = {q.dtype(), core::dense_layout(packed, {0, 2, 3, 1, 4})},
          .plain_inputs = 5,
          .operations = 10.0 * q.elements() * k.size(2)};
}

/// One application, and its gradients.
class Application {
 public:
  Application(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& offsets,
              double scale)
      : qkv_{aligned(q), aligned(k), aligned(v)},
        offsets_(offsets),
        scale_(scale),
        result_(run(attention_composite(qkv_[0], qkv_[1], scale), {})) {}

  /// Gives the result, once. From then on it holds its tensors as a pullback does.
  Tensor take_result() {
    Tensor result = result_;
    for (Tensor* held : {&qkv_[0], &qkv_[1], &qkv_[2], &offsets_, &result_}) {
      *held = Recomputation::saved(*held);
    }
    return result;
  }

  /// Those of q, k and v in one, as the primitive gives them.
  Tensor packed_gradients(const Tensor& g) const {
    return run(gradient_composite(qkv_[0], qkv_[1], scale_), {result_, aligned(g)});
  }

  std::vector<Tensor> gradients(const Tensor& g) const {
    std::vector<Tensor> parts = unstack(packed_gradients(g), 3);
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = slice(parts[i], 2, {0, qkv_[i].size(2)});
    return parts;
  }

  /// The primitive has no gradient for the offsets, and none of its own gradients.
  Tensor gradient_by_formula(size_t input, const Tensor& g) const {
    const Autocast as_in_the_forward_pass(DType::f32);
    const Tensor &q = qkv_[0], &k = qkv_[1], &v = qkv_[2];
    const Tensor scores = wide_product(q, transposed(k)) * scale_;
    const Tensor weights = masked_softmax(offsets_.has_value() ? scores + offsets_ : scores);
    if (input == 2) return matmul(transposed(weights.to(g.dtype())), g);
    const Tensor of_weights = wide_product(g, transposed(v));
    const Tensor of_scores =
        weights * (of_weights - sum(weights * of_weights, {.axis = -1, .keep_axes = true}));
    if (input == offsets_input) return summed_to(of_scores, offsets_.shape());
    const Tensor of_products = (of_scores * scale_).to(g.dtype());
    return input == 0 ? matmul(of_products, k) : matmul(transposed(of_products), q);
  }

 private:
  Tensor run(const core::Composite& op, const std::vector<Tensor>& more) const {
    const Tape::Pause unrecorded;
    std::vector<Tensor> inputs = qkv_;
    core::extend(inputs, more);
    if (offsets_.has_value()) inputs.push_back(offsets_);
    return ferry::apply(op, std::span<const Tensor>(inputs));
  }

  std::vector<Tensor> qkv_;
  Tensor offsets_;
  double scale_;
  Tensor result_;
};

}  // namespace

core::Composite attention_composite(const Tensor& q, const Tensor& k, double scale) {
  // The heads lie side by side, as the layers before and after want them.
  core::AxisList order = core::row_major_order(q.rank());
  std::swap(order[q.rank() - 3], order[q.rank() - 2]);
  // Offsets can be as large as the scores, which attention is there to keep out of memory.
  return {.name = "attention",
          .attributes = {scale},
          .result = {q.dtype(), core::dense_layout(q.shape(), order)},
          .plain_inputs = offsets_input,
          .operations = 4.0 * q.elements() * k.size(-2)};
}

Tensor fused_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& offsets,
                       double scale) {
  const auto application = std::make_shared<Application>(q, k, v, offsets, scale);
  std::vector<Tensor> inputs = {q, k, v};
  if (offsets.has_value()) inputs.push_back(offsets);
  const auto of_qkv = std::make_shared<SharedRule>(
      [application](const Tensor& g) { return application->gradients(g); });
  Tensor result = application->take_result();
  Tape::record(inputs, result, [&](size_t input) -> Pullback {
    return [application, of_qkv, input](const Tensor& g) {
      if (input != offsets_input && !Tape::any_is_active()) return of_qkv->take(input, g);
      return application->gradient_by_formula(input, g);
    };
  });
  return result;
}

Tensor fused_attention(const Tensor& qkv, const Tensor& offsets, double scale) {
  const auto application = std::make_shared<Application>(select(qkv, 3, 0), select(qkv, 3, 1),
                                                         select(qkv, 3, 2), offsets, scale);
  std::vector<Tensor> inputs = {qkv};
  if (offsets.has_value()) inputs.push_back(offsets);
  Tensor result = application->take_result();
  Tape::record(inputs, result, [&](size_t input) -> Pullback {
    return [application, input](const Tensor& g) {
      const auto by_formula = [&](size_t of) { return application->gradient_by_formula(of, g); };
      if (input > 0) return by_formula(offsets_input);
      if (!Tape::any_is_active()) return application->packed_gradients(g);
      return stack({by_formula(0), by_formula(1), by_formula(2)}, 3);
    };
  });
  return result;
}

Tensor weighted_values(const Tensor& weights, const Tensor& v) {
  const auto product = [&] { return matmul(weights.to(v.dtype()), v); };
  if (!core::is_half(v.dtype())) return product();
  Tensor result;
  {
    const Tape::Pause unrecorded;
    result = product();
  }
  // The softmax's gradient is a difference among those of its weights, so they stay f32.
  const Tensor inputs[] = {weights, v};
  Tape::record(inputs, result, [&](size_t input) -> Pullback {
    return [input, other = Recomputation::saved(inputs[1 - input])](const Tensor& g) {
      return input == 0 ? wide_product(g, transposed(other))
                        : matmul(transposed(other.to(g.dtype())), g);
    };
  });
  return result;
}

Tensor masked_softmax(const Tensor& scores) {
  if (scores.size(-1) == 0) return scores;
  const ReduceOptions over_keys = {.axis = -1, .keep_axes = true};
  const Tensor top = max(stop_gradient(scores), over_keys);
  const Tensor is_shut = top == -INFINITY;
  const Tensor weights = exp(scores - where(is_shut, 0, top));
  return weights / where(is_shut, 1, sum(weights, over_keys));
}

}  // namespace ferry
