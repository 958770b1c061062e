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

/// Takes the slot's value out of `given`, and notes in `differences` whatever is wrong with it.
Tensor take(NamedTensors& given, const char* kind, const Slot& slot,
            std::vector<std::string>& differences) {
  const Tensor wanted = slot.value();
  Tensor taken;
  const std::string* taken_name = nullptr;
  for (const std::string& name : slot.names) {
    const auto node = given.extract(name);
    if (node.empty()) continue;
    const Tensor& found = node.mapped();
    if (!fits(found, wanted)) {
      differences.push_back(fmt::format("{} is {} {} in the model, but {} {} in the {}", name,
                                        wanted.dtype(), wanted.shape(), found.dtype(),
                                        found.shape(), kind));
    } else if (taken_name != nullptr && !same_bits(found, taken)) {
      differences.push_back(fmt::format("{} and {} are tied in the model, but differ in the {}",
                                        *taken_name, name, kind));
    }
    taken = found;
    taken_name = &name;
  }
  if (taken_name == nullptr) {
    differences.push_back(
        fmt::format("{} {} is not in the {}", slot.names[0], wanted.shape(), kind));
  }
  return taken;
}

std::string mismatch(const std::string& source, std::vector<std::string> differences) {
  constexpr size_t most_listed = 20;
  if (differences.size() > most_listed) {
    differences[most_listed] = fmt::format("and {} more", differences.size() - most_listed);
    differences.resize(most_listed + 1);
  }
  return fmt::format("{} does not fit the model, which is unchanged:\n  {}", source,
                     fmt::join(differences, "\n  "));
}

/// `source` names where the values are from, and `kind` is "file" or "state".
template <class Refusal>
void assign(const std::vector<Slot>& slots, NamedTensors given, const std::string& source,
            const char* kind) {
  std::vector<std::string> differences;
  std::vector<Tensor> values;
  values.reserve(slots.size());
  for (const Slot& slot : slots) values.push_back(take(given, kind, slot, differences));
  for (const auto& [name, tensor] : given) {
    if (name.ends_with("num_batches_tracked")) continue;
    differences.push_back(fmt::format("{} {} is not in the model", name, tensor.shape()));
  }
  if (!differences.empty()) throw Refusal(mismatch(source, differences));

  // A device may run out of memory, so all values get there before the first is set.
  for (size_t i = 0; i < slots.size(); ++i) {
    const Tensor old = slots[i].value();
    values[i] = values[i].to(old.device(), old.dtype());
  }
  for (size_t i = 0; i < slots.size(); ++i) slots[i].set(values[i]);
}

NamedTensors named_values(const std::vector<Slot>& slots) {
  NamedTensors tensors;
  for (const Slot& slot : slots) {
    for (const std::string& name : slot.names) tensors[name] = slot.value();
  }
  return tensors;
}

}  // namespace

NamedTensors state(const Fields& fields) { return named_values(slots_of("state", fields)); }

void save(const Fields& fields, const std::string& path) {
  write_safetensors(path, named_values(slots_of("save", fields)));
}

void load(const Fields& fields, const std::string& path) {
  const std::vector<Slot> slots = slots_of("load", fields);
  assign<FileError>(slots, read_safetensors(path), path, "file");
}

void load_model(const Fields& fields, const NamedTensors& values) {
  assign<ShapeError>(slots_of("load_model", fields), values, "load_model: the state", "state");
}

}  // namespace ferry::detail
