#include <algorithm>
#include <cctype>

#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

Results matrix_product(const Call& call) {
  return product(call[0], call[1], {.is_wide = !call.is_rounded()});
}

Lowering prepare_gemm(Attributes& attributes) {
  if (attributes.opset() < 7) attributes.ignore("broadcast");
  const double alpha = attributes.real("alpha", 1), beta = attributes.real("beta", 1);
  const bool turns_a = attributes.flag("transA"), turns_b = attributes.flag("transB");
  return [=](const Call& call) {
    const auto factor = [&](size_t i, bool turns) {
      return turns && call.shape(i).rank() > 1 ? swap_axes(call[i], -1, -2) : call[i];
    };
    const Tensor a = factor(0, turns_a), b = factor(1, turns_b);
    const Tensor c = beta != 0 ? call[2] : Tensor();
    if (c.has_value() && a.rank() == 2 && b.rank() == 2) {
      const Shape result = {a.size(0), b.size(1)};
      expect(core::broadcast_shapes(c.shape(), result) == result,
             "a C that broadcasts to {}, found {}", result, c.shape());
    }
    if (alpha == 1 && beta == 1) return product(a, b, {c, !call.is_rounded()});
    Tensor y = product(a, b, {.is_wide = true});
    const DType dtype = y.dtype();
    const auto scaled = [&](const Tensor& x, double by) {
      return by == 1 ? x : by * (is_floating(dtype) ? x : x.to(DType::f64));
    };
    y = scaled(y, alpha);
    if (c.has_value()) y += scaled(c.to(dtype), beta);
    return y.to(dtype);
  };
}

/// A tensor with a letter for each axis. The axes under an ellipsis get digits, from the last.
struct Labelled {
  Tensor x;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int axis(char label) const { return static_cast<int>(labels.find(label)); }

  Tensor in_order(const std::string& order) const {
    Shape axes;
    for (const char label : order) axes.push_back(axis(label));
    return permute(x, axes);
  }

  Shape sizes(const std::string& of) const {
    Shape shape;
    for (const char label : of) shape.push_back(x.size(axis(label)));
    return shape;
  }
};

std::string ellipsis_labels(int count) { return std::string("76543210").substr(8 - count); }

std::string spelled_out(std::string term, int axes_left_out) {
  const size_t dots = term.find("...");
  return dots == std::string::npos ? term : term.replace(dots, 3, ellipsis_labels(axes_left_out));
}

/// Takes the diagonal wherever a letter comes twice.
Labelled without_repeats(Labelled operand) {
  auto& [x, labels] = operand;
  for (int last = x.rank() - 1; last > 0; --last) {
    const int first = operand.axis(labels[last]);
    if (first == last) continue;
    expect(x.size(first) == x.size(last), "equal sizes for {}, found {}", labels[last], x.shape());
    const Shape along_first = joined(repeated(first, 1), {x.size(first)});
    const Tensor places = reshape(positions(x, x.size(first)),
                                  joined(along_first, repeated(x.rank() - first - 1, 1)));
    x = squeeze(take_along_axis(x, places, last), last);
    labels.erase(last, 1);
  }
  return operand;
}

Labelled summed_down_to(const Labelled& operand, const std::string& needed) {
  Integers axes;
  std::string kept;
  for (const char label : operand.labels) {
    needed.find(label) == std::string::npos ? axes.push_back(operand.axis(label))
                                            : kept.push_back(label);
  }
  if (axes.empty()) return operand;
  const Tensor terms = core::is_half(operand.x.dtype()) ? widened(operand.x) : operand.x;
  return {sum(terms, {.axis = axes}).to(terms.dtype()), kept};
}

/// As one batched product of matrices, which sums over the shared letters that are not needed.
Labelled contracted(Labelled a, Labelled b, const std::string& needed) {
  a = summed_down_to(a, needed + b.labels);
  b = summed_down_to(b, needed + a.labels);
  std::string batch, rows, depth, columns;
  for (const char label : a.labels) {
    (!b.has(label) ? rows : needed.find(label) == std::string::npos ? depth : batch) += label;
  }
  for (const char label : b.labels) {
    if (!a.has(label)) columns += label;
  }
  const std::optional<Shape> shared =
      core::broadcast_shapes(a.sizes(batch + depth), b.sizes(batch + depth));
  expect(shared.has_value(), "equal sizes for {}, found {} and {}", batch + depth,
         a.sizes(batch + depth), b.sizes(batch + depth));
  const Shape stack = subshape(*shared, 0, static_cast<int>(batch.size()));
  const Shape summed = subshape(*shared, stack.rank(), shared->rank());
  const auto matrices = [&](const Tensor& x, const Shape& down, const Shape& across) {
    return reshape(broadcast_to(x, joined(joined(stack, down), across)),
                   {stack.elements(), down.elements(), across.elements()});
  };
  const Tensor y = product(matrices(a.in_order(batch + rows + depth), a.sizes(rows), summed),
                           matrices(b.in_order(batch + depth + columns), summed, b.sizes(columns)),
                           {.is_wide = true});
  return {reshape(y, joined(joined(stack, a.sizes(rows)), b.sizes(columns))),
          batch + rows + columns};
}

class Equation {
 public:
  explicit Equation(Attributes& attributes) {
    std::string text = attributes.text("equation");
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    const std::string left = text.substr(0, arrow);
    for (size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
      end = left.find(',', start);
      terms_.push_back(left.substr(start, end - start));
    }
    result_ = arrow != std::string::npos ? text.substr(arrow + 2) : implied_result(left);
    if (!is_term(result_) || !std::ranges::all_of(terms_, is_term)) {
      attributes.refuse(fmt::format("with the equation \"{}\"", text));
    }
  }

  Results operator()(const Call& call) const {
    expect(call.size() == terms_.size(), "{} inputs, found {}", terms_.size(), call.size());
    std::vector<Labelled> operands;
    int most_left_out = 0;
    for (size_t i = 0; i < call.size(); ++i) {
      const int rank = call.shape(i).rank();
      const int left_out = std::max(rank - static_cast<int>(spelled_out(terms_[i], 0).size()), 0);
      const std::string labels = spelled_out(terms_[i], left_out);
      expect(std::ssize(labels) == rank, "the axes {}, found shape {}", terms_[i], call.shape(i));
      operands.push_back(without_repeats({call[i], labels}));
      most_left_out = std::max(most_left_out, left_out);
    }
    const std::string result = spelled_out(result_, most_left_out);
    Labelled y = operands[0];
    for (size_t i = 1; i < operands.size(); ++i) {
      std::string needed = result;
      for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].labels;
      y = contracted(y, operands[i], needed);
    }
    y = summed_down_to(y, result);
    expect(std::ranges::is_permutation(y.labels, result),
           "a result with letters of the inputs, each once, found {}", result_);
    return y.in_order(result);
  }

 private:
  static bool is_term(const std::string& term) {
    return std::ranges::all_of(spelled_out(term, 0),
                               [](unsigned char c) { return std::isalpha(c); });
  }

  /// The letters that come once, in alphabetical order.
  static std::string implied_result(const std::string& terms) {
    std::string result = "...";
    for (char letter = 'A'; letter <= 'z'; ++letter) {
      if (std::ranges::count(terms, letter) == 1) result += letter;
    }
    return result;
  }

  std::vector<std::string> terms_;
  std::string result_;
};

Lowering prepare_einsum(Attributes& attributes) {
  attributes.require("equation");
  return Equation(attributes);
}

}  // namespace

Operators product_operators() {
  return {
      {"Einsum", 12, "w*", prepare_einsum},
      {"Gemm", 6, "wwW", prepare_gemm},
      {"MatMul", 1, "ww", plain<matrix_product>},
  };
}

}  // namespace ferry::onnx
