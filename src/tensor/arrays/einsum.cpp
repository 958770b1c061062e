#include "tensor/arrays/einsum.hpp"

#include <algorithm>
#include <map>

#include "base/format.hpp"
#include "base/printable.hpp"
#include "ferry/indexing.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/ops/products.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

using core::joined;
using core::subshape;

bool holds(const std::string& labels, char label) { return labels.find(label) != labels.npos; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// A tensor with a letter for each axis. The axes under an ellipsis get digits, from the last.
struct Labelled {
  Tensor x;
  std::string labels;

  bool has(char label) const { return holds(labels, label); }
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

/// The letters that come once, in order.
std::string implied_result(const std::string& terms) {
  std::string result = "...";
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(terms, letter) == 1) result += letter;
  }
  return result;
}

/// Takes the diagonal wherever a letter comes twice.
Labelled without_repeats(Labelled operand) {
  auto& [x, labels] = operand;
  for (int last = x.rank() - 1; last > 0; --last) {
    const int first = operand.axis(labels[last]);
    if (first == last) continue;
    Shape along_first = core::repeated(x.rank(), 1);
    along_first[first] = x.size(first);
    const Tensor places = iota(Internals::backend(x.device()), core::row_major_layout(along_first));
    x = squeeze(take_along_axis(x, places, last), last);
    labels.erase(last, 1);
  }
  return operand;
}

Labelled summed_down_to(const Labelled& operand, const std::string& needed) {
  std::vector<int64_t> axes;
  std::string kept;
  for (const char label : operand.labels) {
    holds(needed, label) ? kept.push_back(label) : axes.push_back(operand.axis(label));
  }
  if (axes.empty()) return operand;
  const Tensor terms = core::is_half(operand.x.dtype()) ? operand.x.to(DType::f32) : operand.x;
  return {sum(terms, {.axis = axes}).to(terms.dtype()), kept};
}

/// Of two stacks of matrices. `matmul` takes no integers.
Tensor product(const Tensor& a, const Tensor& b, bool is_wide) {
  const DType dtype = promoted(a.dtype(), b.dtype());
  if (is_floating(dtype)) return matmul_with(a, b, {.is_wide = is_wide});
  return sum(unsqueeze(a.to(DType::i64), -1) * unsqueeze(b, -3), {.axis = -2}).to(dtype);
}

/// As one batched product of matrices, which sums over the shared letters that are not needed.
Labelled contracted(Labelled a, Labelled b, const std::string& needed, bool is_wide) {
  a = summed_down_to(a, needed + b.labels);
  b = summed_down_to(b, needed + a.labels);
  std::string batch, rows, depth, columns;
  for (const char label : a.labels) {
    (!b.has(label) ? rows : holds(needed, label) ? batch : depth) += label;
  }
  for (const char label : b.labels) {
    if (!a.has(label)) columns += label;
  }
  const Shape shared = *core::broadcast_shapes(a.sizes(batch + depth), b.sizes(batch + depth));
  const Shape stack = subshape(shared, 0, static_cast<int>(batch.size()));
  const Shape summed = subshape(shared, stack.rank(), shared.rank());
  const auto matrices = [&](const Tensor& x, const Shape& down, const Shape& across) {
    return reshape(broadcast_to(x, joined(joined(stack, down), across)),
                   {stack.elements(), down.elements(), across.elements()});
  };
  const Tensor left = matrices(a.in_order(batch + rows + depth), a.sizes(rows), summed);
  const Tensor right = matrices(b.in_order(batch + depth + columns), summed, b.sizes(columns));
  const Shape shape = joined(joined(stack, a.sizes(rows)), b.sizes(columns));
  return {reshape(product(left, right, is_wide), shape), batch + rows + columns};
}

}  // namespace

Equation::Equation(std::string_view text) : text_(text) {
  std::erase(text_, ' ');
  const size_t arrow = text_.find("->");
  const std::string left = text_.substr(0, arrow);
  for (size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
    end = left.find(',', start);
    terms_.push_back(left.substr(start, end - start));
  }
  result_ = arrow != std::string::npos ? text_.substr(arrow + 2) : implied_result(left);
  const auto is_term = [](const std::string& term) {
    return std::ranges::all_of(spelled_out(term, 0), is_letter);
  };
  if (!is_term(result_) || !std::ranges::all_of(terms_, is_term))
    refuse("terms of letters, each with at most one \"...\", as in \"...ij,jk->...ik\"");
  for (const char letter : spelled_out(result_, 0)) {
    if (holds(left, letter) && std::ranges::count(result_, letter) == 1) continue;
    refuse(fmt::format("a result with letters of the operands, each once, found {}", result_));
  }
}

Tensor Equation::operator()(const std::vector<Tensor>& operands, bool is_wide) const {
  if (operands.size() != terms_.size())
    refuse(fmt::format("{} operands, found {}", terms_.size(), operands.size()));
  std::vector<std::string> labels;
  int most_left_out = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    const int rank = operands[i].rank();
    const int left_out = std::max(rank - static_cast<int>(spelled_out(terms_[i], 0).size()), 0);
    labels.push_back(spelled_out(terms_[i], left_out));
    if (std::ssize(labels[i]) != rank)
      refuse(fmt::format("the axes {}, found shape {}", terms_[i], operands[i].shape()));
    most_left_out = std::max(most_left_out, left_out);
  }
  check_sizes(operands, labels);

  const std::string result = spelled_out(result_, most_left_out);
  Labelled y = without_repeats({operands[0], labels[0]});
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = result;
    for (size_t later = i + 1; later < operands.size(); ++later) needed += labels[later];
    y = contracted(y, without_repeats({operands[i], labels[i]}), needed,
                   is_wide || i + 1 < operands.size());
  }
  return summed_down_to(y, result).in_order(result);
}

void Equation::check_sizes(const std::vector<Tensor>& operands,
                           const std::vector<std::string>& labels) const {
  std::map<char, int64_t> sizes;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Labelled operand = {operands[i], labels[i]};
    for (int axis = 0; axis < operand.x.rank(); ++axis) {
      const char label = labels[i][axis];
      const int64_t size = operand.x.size(axis);
      int64_t& known = sizes.try_emplace(label, 1).first->second;
      if (known == 1) known = size;
      // A size of 1 broadcasts against other operands, but not along a diagonal.
      if ((size == known || size == 1) && size == operand.x.size(operand.axis(label))) continue;
      std::vector<std::string> shapes;
      shapes.reserve(operands.size());
      for (const Tensor& x : operands) shapes.push_back(to_string(x.shape()));
      refuse(fmt::format("equal sizes for {}, found {}",
                         is_letter(label) ? std::string(1, label) : "...",
                         fmt::join(shapes, " and ")));
    }
  }
}

void Equation::refuse(const std::string& expectation) const {
  throw ShapeError(fmt::format("einsum \"{}\": expected {}.", core::printable(text_), expectation));
}

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  DType dtype = DType::boolean;
  for (const Tensor& x : operands) dtype = promoted(dtype, x.dtype());
  std::vector<Tensor> alike;
  alike.reserve(operands.size());
  for (const Tensor& x : operands) alike.push_back(x.to(dtype));
  const Tensor y = Equation(equation)(alike, false);
  // Of f32 operands an Autocast decides the dtype, as it does for `matmul`.
  return dtype == DType::f32 ? y : y.to(dtype);
}

}  // namespace ferry
