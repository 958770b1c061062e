#include "ferry/inspection.hpp"

#include <algorithm>
#include <cstdio>
#include <unordered_set>

#include "base/format.hpp"
#include "ferry/arrays.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {
namespace {

using detail::Field;
using detail::Fields;

/// Null for a plain tensor or a mode.
const TensorCell* cell_of(const Field& field) {
  return field.param != nullptr ? static_cast<const TensorCell*>(field.param) : field.state;
}

/// Tells which fields are the first to name their cell.
class Ties {
 public:
  bool is_first(const Field& field) {
    const TensorCell* cell = cell_of(field);
    return cell == nullptr || seen_.insert(Internals::data(*cell).get()).second;
  }

 private:
  std::unordered_set<const void*> seen_;
};

/// "12,345"
std::string with_commas(int64_t number) {
  std::string text = std::to_string(number);
  for (int64_t at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, 1, ',');
  return text;
}

std::string counted(int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(number), noun, number == 1 ? "" : "s");
}

/// What a layer holds itself, or a whole model.
struct Tally {
  int64_t parameters = 0, arrays = 0, untrained = 0, bytes = 0;
  bool has_nan = false, has_infinity = false, has_nonzero = false, is_tied = false;

  void count(const Tensor& value, bool is_trained) {
    (is_trained ? parameters : untrained) += value.elements();
    arrays += is_trained ? 1 : 0;
    bytes += value.elements() * size_of(value.dtype());
  }

  void examine(const Tensor& value, bool is_trained) {
    const auto any = [](const Tensor& flags) { return any_of(flags).item<bool>(); };
    const Tensor x = value.to(Device());
    has_nonzero = has_nonzero || (is_trained && any(x != 0));
    if (!is_floating(x.dtype()) || !any(!isfinite(x))) return;
    has_nan = has_nan || any(isnan(x));
    has_infinity = has_infinity || any(isinf(x));
  }

  std::string remarks() const {
    std::vector<std::string> parts;
    if (parameters > 0) parts.push_back(counted(parameters, "parameter"));
    if (untrained > 0) parts.push_back(with_commas(untrained) + " not trained");
    if (is_tied) parts.emplace_back("tied");
    if (has_nan) parts.emplace_back("has NaN");
    if (has_infinity) parts.emplace_back("has Inf");
    if (parameters > 0 && !has_nonzero) parts.emplace_back("all zero");
    return fmt::to_string(fmt::join(parts, ", "));
  }
};

/// Each layer's line, indented by its depth and named from its parent.
std::vector<std::string> outline(const std::vector<Module>& modules) {
  std::vector<std::string> lines, parents;
  for (const Module& module : modules) {
    parents.resize(module.depth);
    const size_t shared = parents.empty() || parents.back().empty() ? 0 : parents.back().size() + 1;
    const std::string name = module.path.substr(std::min(shared, module.path.size()));
    lines.push_back(fmt::format("{:{}}{}{}{}", "", 2 * module.depth, name, name.empty() ? "" : ": ",
                                module.description()));
    parents.push_back(module.path);
  }
  return lines;
}

Device device_of(const Fields& fields) {
  for (const Field& field : fields.list()) {
    if (const TensorCell* cell = cell_of(field)) return cell->device();
    if (field.tensor != nullptr) return field.tensor->device();
  }
  return {};
}

/// A tensor that has a shape but no values. Inside a Trace, which it must not outlive.
Tensor placeholder(Trace& trace, const Device& device, const Shape& shape, DType dtype) {
  core::Backend& backend = Internals::backend(device);
  if (shape.elements() == 0) return constant(backend, shape, 0, dtype);
  return trace.add_input(backend, {dtype, core::row_major_layout(shape)});
}

struct Signature {
  Shape shape;
  DType dtype;
};

Signature traced_output(const std::function<Tensor(const Tensor&)>& f, const Fields& fields,
                        const Signature& input) {
  const Tape::Pause pause;
  Trace trace;
  const Tensor y = f(placeholder(trace, device_of(fields), input.shape, input.dtype));
  return {y.shape(), y.dtype()};
}

}  // namespace

namespace detail {

int64_t parameter_count(const Fields& fields) {
  Ties ties;
  int64_t count = 0;
  for (const Field& field : fields.list()) {
    if (field.param != nullptr && ties.is_first(field)) count += field.param->shape().elements();
  }
  return count;
}

std::string to_string(const Fields& fields) {
  const Tape::Pause pause;
  std::vector<Tally> tallies(fields.modules().size());
  Tally total;
  Ties ties;
  for (const Field& field : fields.list()) {
    if (field.mode != nullptr) continue;
    const Tensor value = field.tensor != nullptr ? *field.tensor : cell_of(field)->value();
    const bool is_trained = field.param != nullptr;
    Tally& own = tallies[field.module];
    own.count(value, is_trained);
    own.examine(value, is_trained);
    if (ties.is_first(field)) {
      total.count(value, is_trained);
    } else {
      own.is_tied = true;
    }
  }

  const std::vector<std::string> lines = outline(fields.modules());
  size_t width = 0;
  for (const std::string& line : lines) width = std::max(width, line.size());
  std::string text;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string remarks = tallies[i].remarks();
    text +=
        remarks.empty() ? lines[i] + "\n" : fmt::format("{:{}}  # {}\n", lines[i], width, remarks);
  }
  text += fmt::format("Total: {} in {}", counted(total.parameters, "parameter"),
                      counted(total.arrays, "array"));
  if (total.untrained > 0) text += fmt::format(", {} not trained", with_commas(total.untrained));
  return text + ", " + core::format_bytes(total.bytes);
}

void print(const Fields& fields) { std::puts(to_string(fields).c_str()); }

Shape output_size(const std::function<Tensor(const Tensor&)>& f, const Fields& fields,
                  const Shape& input, DType dtype) {
  return traced_output(f, fields, {input, dtype}).shape;
}

LayerMaker::LayerMaker(const AnyLayer& layer) : make_([layer](const Shape&) { return layer; }) {}

int64_t LayerMaker::size_along(const Shape& shape, int axis) {
  return shape[resolve_axis(axis, shape)];
}

}  // namespace detail

Chain auto_size(const Shape& input, std::initializer_list<detail::LayerMaker> layers, DType dtype) {
  std::vector<AnyLayer> made;
  Signature x = {input, dtype};
  for (const detail::LayerMaker& maker : layers) {
    try {
      const AnyLayer layer = maker.make(x.shape);
      x = traced_output(layer, Fields(layer), x);
      made.push_back(layer);
    } catch (const ShapeError& error) {
      throw ShapeError(fmt::format("auto_size[{}]: {}", made.size(), error.what()));
    }
  }
  return Chain(made);
}

}  // namespace ferry
