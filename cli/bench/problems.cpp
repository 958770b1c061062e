#include "problems.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "post_ops.hpp"
#include "text.hpp"

namespace ferry::cli::bench {
namespace {

using namespace core;

[[noreturn]] void skip_case() { throw Stop{Status::skipped, "Case not supported"}; }

DType floating_dtype(const std::string& name) {
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype || !is_floating(*dtype)) throw Stop{Status::skipped, "Data type not supported"};
  return *dtype;
}

/// The narrowest that holds the values of both.
DType wider(DType a, DType b) { return a == b ? a : std::min(compute_type(a), compute_type(b)); }

/// The axes that a letter of a tag stands for. A tag has letters from a, or ones such as nhwc.
AxisList axes_for(char letter, const std::string& tag, int rank) {
  if (tag.find_first_of("noi") != std::string::npos) {
    const std::map<char, int> named = {{'n', 0}, {'o', 0},        {'c', 1},       {'i', 1},
                                       {'d', 2}, {'h', rank - 2}, {'w', rank - 1}};
    return named.contains(letter) ? AxisList{named.at(letter)} : AxisList{};
  }
  if (letter != 'x') return {letter - 'a'};
  AxisList others;
  for (int axis = 0; axis < rank; ++axis) {
    if (tag.find(static_cast<char>('a' + axis)) == std::string::npos) others.push_back(axis);
  }
  return others;
}

/// ferry's weights have no axis for the groups, so a tag that has one loses it.
std::string without_groups(std::string tag, int rank) {
  if (std::ssize(tag) != rank + 1 || tag.find_first_of("oix") != std::string::npos) return tag;
  std::erase(tag, 'a');
  for (char& letter : tag) --letter;
  return tag;
}

AxisList order_of(const std::string& tag, int rank) {
  if (tag == "any") return channels_last_order(rank);
  if (!std::all_of(tag.begin(), tag.end(), [](char letter) { return letter >= 'a'; })) skip_case();
  std::vector<int64_t> order;
  for (const char letter : tag) {
    for (const int64_t axis : axes_for(letter, tag, rank)) order.push_back(axis);
  }
  const AxisList all = row_major_order(rank);
  if (std::is_permutation(order.begin(), order.end(), all.begin(), all.end())) return order;
  throw Stop{Status::invalid_arguments,
             fmt::format("the tag {} does not order {} axes", tag, rank)};
}

Layout strided_layout(const Shape& shape, const std::string& text) {
  const Stop invalid{Status::invalid_arguments,
                     fmt::format("the strides {} do not fit the shape {}", text, shape)};
  const std::vector<std::string> strides = split(text, 'x');
  if (std::ssize(strides) != shape.rank()) throw Stop(invalid);
  Layout layout{shape};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    layout.strides.push_back(shape[axis] > 1 ? whole_number(strides[axis]) : 0);
  }
  const AxisList order = memory_order(layout);
  int64_t spanned = 1;
  for (int place = shape.rank() - 1; place >= 0; --place) {
    const int64_t size = shape[order[place]];
    const int64_t stride = layout.strides[order[place]];
    if (size > 1 && stride < spanned) throw Stop(invalid);
    spanned += Shape{size - 1, stride}.elements();
  }
  return layout;
}

Layout data_layout(const Shape& shape, const std::string& tag, const std::string& strides) {
  return strides.empty() ? dense_layout(shape, order_of(tag, shape.rank()))
                         : strided_layout(shape, strides);
}

/// A deconvolution's weights are those of its adjoint with the two channel axes exchanged.
Layout weight_layout(const Shape& shape, const Descriptor& descriptor, const std::string& tag,
                     const std::string& strides) {
  const int rank = shape.rank();
  const int exchange = descriptor.is_deconvolution ? 1 : 0;
  if (strides.empty()) {
    AxisList order = order_of(descriptor.names_groups ? without_groups(tag, rank) : tag, rank);
    for (int place = 0; place < rank && tag != "any"; ++place) {
      if (order[place] < 2) order[place] ^= exchange;
    }
    return dense_layout(shape, order);
  }
  const Shape grouped =
      joined({descriptor.groups, shape[0] / descriptor.groups}, subshape(shape, 1, rank));
  AxisList axes = row_major_order(rank + 1);
  std::swap(axes[1], axes[1 + exchange]);
  const std::string all_strides = descriptor.names_groups ? strides : "0x" + strides;
  const auto layout = reshaped_layout(
      permuted_layout(strided_layout(picked(grouped, axes), all_strides), axes), shape);
  if (!layout) skip_case();
  return *layout;
}

/// The forward convolution; for a deconvolution, the one of which it is the data gradient.
Convolution convolution_of(const Descriptor& descriptor) {
  Convolution op{.input = {descriptor.batch, descriptor.in_channels},
                 .output = {descriptor.batch, descriptor.out_channels},
                 .groups = descriptor.groups};
  Shape taps;
  for (const Axis& axis : descriptor.axes) {
    op.input.push_back(axis.input);
    op.output.push_back(axis.output);
    taps.push_back(axis.kernel);
    op.stride.push_back(axis.stride);
    op.dilation.push_back(axis.gaps + 1);
    op.pad.push_back(axis.pad);
  }
  if (descriptor.is_deconvolution) std::swap(op.input, op.output);
  op.weight = joined({op.output[1], op.input[1] / op.groups}, taps);
  return op;
}

Stage load_as(DType dtype, const Operand& operand) {
  ExprBuilder builder;
  return {operand.shape(),
          {operand},
          builder.finish(builder.cast(builder.input(0, operand.dtype), dtype))};
}

Problem bias_gradient(const Operand& gradient, DType dtype) {
  const int rank = gradient.shape().rank();
  Shape shape = repeated(rank, 1);
  shape[1] = gradient.shape()[1];
  const Operand result{dtype, row_major_layout(shape)};
  const DType summed = wider(gradient.dtype, dtype);
  const AxisList axes = joined({0}, subshape(row_major_order(rank), 2, rank));
  return {Reduction{axes, {Reducer::sum}},
          {load_as(summed, gradient)},
          Store(summed, result).finish(),
          {result}};
}

std::vector<Problem> build_problems(const Case& test) {
  const Descriptor& descriptor = test.descriptor;
  std::vector<DType> dtypes;
  for (const std::string& name : split(test["dt"], ':')) dtypes.push_back(floating_dtype(name));
  if (!test["attr-zero-points"].empty()) skip_case();
  if (descriptor.batch == 0) return {};

  Convolution op = convolution_of(descriptor);
  for (const Shape& shape : {op.input, op.weight, op.output}) shape.elements();
  const bool is_adjoint = descriptor.is_deconvolution;
  const std::vector<std::string> strides = split(test["strides"], ':');
  const Operand source{dtypes[0],
                       data_layout(is_adjoint ? op.output : op.input, test["stag"], strides[0])};
  const Operand weight{dtypes[1], weight_layout(op.weight, descriptor, test["wtag"], strides[1])};
  const Operand target{dtypes[2],
                       data_layout(is_adjoint ? op.input : op.output, test["dtag"], strides[2])};

  const std::string& direction = test["dir"];
  const bool is_forward = direction.starts_with("FWD");
  const bool is_for_weights = direction.starts_with("BWD_W");
  op.direction = is_for_weights             ? Direction::weight_gradient
                 : is_forward != is_adjoint ? Direction::forward
                                            : Direction::data_gradient;
  const Operand& input = is_adjoint ? target : source;
  const Operand& output = is_adjoint ? source : target;
  const Operand& first = op.direction == Direction::data_gradient ? output : input;
  const Operand& second = is_for_weights ? output : weight;
  const Operand& result = is_for_weights ? weight : is_forward ? target : source;

  const bool names_bias = test["bia-dt"] != "undef";
  const bool has_bias = names_bias || direction.ends_with('B');
  const DType bias = names_bias ? floating_dtype(test["bia-dt"]) : result.dtype;
  const DType dtype = wider(wider(dtypes[0], dtypes[1]), dtypes[2]);
  Store store(dtype, result);
  store.scale_for("src", test["attr-scales"]);
  store.scale_for("wei", test["attr-scales"]);
  if (has_bias && is_forward) store.add_bias(bias);
  store.scale(test["attr-oscale"]);
  store.add_post_ops(test["attr-post-ops"]);
  store.scale_for("dst", test["attr-scales"]);

  std::vector<Problem> problems = {
      {op, {load_as(dtype, first), load_as(dtype, second)}, store.finish(), {result}}};
  if (has_bias && is_for_weights) problems.push_back(bias_gradient(target, bias));
  return problems;
}

}  // namespace

std::vector<Problem> problems_of(const Case& test) {
  if (const std::string why = test.descriptor.impossibility(); !why.empty()) {
    throw Stop{Status::invalid_arguments, why};
  }
  try {
    return build_problems(test);
  } catch (const ShapeError&) {
    // A size has overflowed.
    throw Stop{Status::skipped, "Not enough RAM"};
  }
}

}  // namespace ferry::cli::bench
