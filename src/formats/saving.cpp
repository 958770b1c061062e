#include "ferry/saving.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/format.hpp"
#include "formats/safetensors.hpp"
#include "tensor/data.hpp"
#include "tensor/host.hpp"

namespace ferry::detail {
namespace {

/// A place in a model that holds a tensor, with all the names that lead to it.
struct Slot {
  const Cell* cell;  ///< Null for a plain tensor.
  Tensor* tensor;
  std::vector<std::string> names;

  Tensor value() const { return cell != nullptr ? cell->value() : *tensor; }
  void set(const Tensor& value) const {
    if (cell != nullptr) {
      cell->set(value);
    } else {
      *tensor = value;
    }
  }
};

std::vector<Slot> slots_of(const char* caller, const Fields& fields) {
  std::vector<Slot> slots;
  std::unordered_map<const void*, size_t> positions;
  for (const Field& field : fields.list()) {
    if (field.mode != nullptr) continue;
    const Cell* cell = field.param != nullptr ? static_cast<const Cell*>(field.param) : field.state;
    const void* identity = field.tensor;
    if (cell != nullptr) identity = Internals::data(*cell).get();
    const size_t position = positions.emplace(identity, slots.size()).first->second;
    if (position == slots.size()) slots.push_back({cell, field.tensor});
    slots[position].names.push_back(field.path);
  }
  if (slots.empty()) {
    throw Error(fmt::format(
        "{}: the model holds no tensors. Name each layer's parts with FERRY_LAYER.", caller));
  }
  return slots;
}

bool fits(const Tensor& found, const Tensor& wanted) {
  return found.shape() == wanted.shape() &&
         (found.dtype() == wanted.dtype() ||
          (is_floating(found.dtype()) && is_floating(wanted.dtype())));
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return std::ranges::equal(HostBytes(a).bytes(), HostBytes(b).bytes());
}

/// Takes the slot's value out of `file`, and notes in `differences` whatever is wrong with it.
Tensor take(NamedTensors& file, const Slot& slot, std::vector<std::string>& differences) {
  const Tensor wanted = slot.value();
  Tensor taken;
  const std::string* taken_name = nullptr;
  for (const std::string& name : slot.names) {
    const auto node = file.extract(name);
    if (node.empty()) continue;
    const Tensor& found = node.mapped();
    if (!fits(found, wanted)) {
      differences.push_back(fmt::format("{} is {} {} in the model, but {} {} in the file", name,
                                        wanted.dtype(), wanted.shape(), found.dtype(),
                                        found.shape()));
    } else if (taken_name != nullptr && !same_bits(found, taken)) {
      differences.push_back(fmt::format("{} and {} are tied in the model, but differ in the file",
                                        *taken_name, name));
    }
    taken = found;
    taken_name = &name;
  }
  if (taken_name == nullptr) {
    differences.push_back(fmt::format("{} {} is not in the file", slot.names[0], wanted.shape()));
  }
  return taken;
}

FileError mismatch(const std::string& path, std::vector<std::string> differences) {
  constexpr size_t most_listed = 20;
  if (differences.size() > most_listed) {
    differences[most_listed] = fmt::format("and {} more", differences.size() - most_listed);
    differences.resize(most_listed + 1);
  }
  return FileError(fmt::format("{} does not fit the model, which is unchanged:\n  {}", path,
                               fmt::join(differences, "\n  ")));
}

}  // namespace

void save(const Fields& fields, const std::string& path) {
  NamedTensors tensors;
  for (const Slot& slot : slots_of("save", fields)) {
    for (const std::string& name : slot.names) tensors[name] = slot.value();
  }
  write_safetensors(path, tensors);
}

void load(const Fields& fields, const std::string& path) {
  const std::vector<Slot> slots = slots_of("load", fields);
  NamedTensors file = read_safetensors(path);
  std::vector<std::string> differences;
  std::vector<Tensor> values;
  values.reserve(slots.size());
  for (const Slot& slot : slots) values.push_back(take(file, slot, differences));
  for (const auto& [name, tensor] : file) {
    if (name.ends_with("num_batches_tracked")) continue;
    differences.push_back(fmt::format("{} {} is not in the model", name, tensor.shape()));
  }
  if (!differences.empty()) throw mismatch(path, differences);

  // A device may run out of memory, so all values get there before the first is set.
  for (size_t i = 0; i < slots.size(); ++i) {
    const Tensor old = slots[i].value();
    values[i] = values[i].to(old.device(), old.dtype());
  }
  for (size_t i = 0; i < slots.size(); ++i) slots[i].set(values[i]);
}

}  // namespace ferry::detail
