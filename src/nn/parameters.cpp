#include "ferry/parameters.hpp"

#include <unordered_map>
#include <unordered_set>

#include "base/format.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/converting.hpp"

namespace ferry {
namespace {

using detail::Field;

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
    if (field.mode != nullptr) Tape::add_layer(*field.mode, flat);
    if (field.param != nullptr) *field.param = replacements.at(Internals::data(*field.param).get());
  }
}

}  // namespace ferry
