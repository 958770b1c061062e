#include "ferry/parameters.hpp"

#include <unordered_map>
#include <unordered_set>

#include "base/format.hpp"
#include "ferry/indexing.hpp"
#include "ferry/normalisation.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/converting.hpp"

namespace ferry {
namespace {

using detail::Field;
using detail::Fields;

Tensor cast_if_floating(const Tensor& x, DType dtype) {
  return is_floating(x.dtype()) ? x.to(dtype) : x;
}

/// Half precision is too coarse for the slow averages and small variances of these layers.
bool needs_f32(const Fields& fields, const Field& field) {
  if (field.module < 0) return false;
  const Module& owner = fields.modules()[field.module];
  return owner.is<BatchNorm>() || owner.is<InstanceNorm>() || owner.is<GroupNorm>();
}

Device device_of(const Field& field) {
  if (field.tensor != nullptr) return field.tensor->device();
  return field.param != nullptr ? field.param->device() : field.state->device();
}

}  // namespace

std::vector<Param> detail::trainables(const Fields& fields) {
  std::vector<Param> params;
  std::unordered_set<const void*> seen;
  for (const Field& field : fields.list()) {
    if (field.param != nullptr && seen.insert(Internals::data(*field.param).get()).second) {
      params.push_back(*field.param);
    }
  }
  return params;
}

Device detail::get_device(const Fields& fields) {
  const Field* first = nullptr;
  for (const Field& field : fields.list()) {
    if (field.mode != nullptr) continue;
    if (first == nullptr) first = &field;
    if (device_of(field) == device_of(*first)) continue;
    throw DeviceError(fmt::format("get_device: {} is on {} but {} is on {}. Move the whole model.",
                                  first->path, device_of(*first).name(), field.path,
                                  device_of(field).name()));
  }
  return first != nullptr ? device_of(*first) : Device();
}

void detail::map_cells(const Fields& fields, const Function<Tensor>& f) {
  convert_fields(fields, [&](const Field&, const Tensor& value) { return f(value); });
}

void detail::cast_cells(const Fields& fields, DType dtype) {
  convert_fields(fields, [&](const Field& field, const Tensor& value) {
    const bool stays_wide = size_of(dtype) == 2 && needs_f32(fields, field);
    return cast_if_floating(value, stays_wide ? DType::f32 : dtype);
  });
}

Tensor f16(const Tensor& x) { return cast_if_floating(x, DType::f16); }
Tensor bf16(const Tensor& x) { return cast_if_floating(x, DType::bf16); }
Tensor f32(const Tensor& x) { return cast_if_floating(x, DType::f32); }
Tensor f64(const Tensor& x) { return cast_if_floating(x, DType::f64); }

Tensor detail::flat_params(const Fields& fields) {
  std::vector<Tensor> parts;
  for (const Param& param : trainables(fields)) {
    parts.push_back(reshape(param, {param.shape().elements()}));
  }
  return parts.empty() ? zeros({0}) : concatenate(parts);
}

void detail::rebuild_params(const Fields& fields, const Tensor& flat) {
  const std::vector<Param> params = trainables(fields);
  std::vector<int64_t> sizes;
  int64_t total = 0;
  for (const Param& param : params) total += sizes.emplace_back(param.shape().elements());
  if (flat.shape() != Shape{total}) {
    throw ShapeError(
        fmt::format("rebuild: expected a vector of the model's {} parameters, found shape {}.",
                    total, flat.shape()));
  }
  const std::vector<Tensor> parts = split(flat, sizes);
  std::unordered_map<const void*, Param> replacements;
  for (size_t i = 0; i < params.size(); ++i) {
    const CellData& old = *Internals::data(params[i]);
    const Tensor value = reshape(parts[i], params[i].shape()).to(params[i].dtype());
    replacements[&old] =
        Internals::derived_param(in_order(value, core::memory_order(old.operand.layout)));
  }
  for (const Field& field : fields.list()) {
    if (field.param != nullptr) *field.param = replacements.at(Internals::data(*field.param).get());
  }
}

}  // namespace ferry
