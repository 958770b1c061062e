#include "ferry/model.hpp"

#include <cstring>
#include <map>

#include "tensor/converting.hpp"
#include "tensor/data.hpp"

namespace ferry::detail {

void convert_fields(const Fields& fields, const FieldConversion& convert) {
  std::map<std::shared_ptr<CellData>, TensorCell> replacements;
  for (const Field& field : fields.list()) {
    if (field.tensor != nullptr) {
      *field.tensor = convert(field, *field.tensor);
    } else if (field.mode != nullptr) {
      *field.mode = ModeSwitch(field.mode->mode());
    } else {
      TensorCell& cell =
          field.param != nullptr ? static_cast<TensorCell&>(*field.param) : *field.state;
      TensorCell& replacement = replacements[Internals::data(cell)];
      if (!replacement.has_value()) replacement = TensorCell(convert(field, cell.value()));
      cell = replacement;
    }
  }
}

std::string Fields::next_name(const char*& names) {
  names += std::strspn(names, ", ");
  const char* start = names;
  names += std::strcspn(names, ", ");
  return {start, names};
}

void Fields::add_leaf(Field field) {
  field.module = current_;
  list_.push_back(std::move(field));
}

void Fields::add_footprint(const std::string& path, const void* start, size_t bytes,
                           const std::type_info* type) {
  footprints_.push_back({path, start, bytes, type});
}

int Fields::enter(const std::string& path, const void* layer, const std::type_info& type,
                  std::string (*describe)(const void*)) {
  const int outer = current_;
  if (outer < 0 || modules_[outer].path != path) {
    current_ = static_cast<int>(modules_.size());
    modules_.emplace_back().path = path;
    modules_.back().depth = outer < 0 ? 0 : modules_[outer].depth + 1;
  }
  Module& module = modules_[current_];
  module.layer_ = layer;
  module.type_ = &type;
  module.describe_ = describe;
  return outer;
}

const std::string* Fields::path_of(const void* layer, const std::type_info& type) const {
  const std::string* found = nullptr;
  for (const Module& module : modules_) {
    if (module.layer_ != layer) continue;
    found = &module.path;
    if (*module.type_ == type) break;
  }
  return found;
}

void replace_cells(const Fields& fields, Tensor (*convert)(const Tensor&)) {
  convert_fields(fields, [&](const Field&, const Tensor& value) { return convert(value); });
}

void replace_cells(const Fields& fields, const Device& device) {
  convert_fields(fields, [&](const Field&, const Tensor& value) { return value.to(device); });
}

void set_modes(const Fields& fields, Mode mode) {
  for (const Field& field : fields.list()) {
    if (field.mode != nullptr) field.mode->set(mode);
  }
}

}  // namespace ferry::detail
