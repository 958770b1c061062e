#include "ferry/saving.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/format.hpp"
#include "formats/saving.hpp"
#include "tensor/data.hpp"
#include "tensor/host.hpp"

namespace ferry::detail {
namespace {

/// A place in a model that holds a tensor, with all the names that lead to it.
struct Slot {
  const TensorCell* cell;  ///< Null for a plain tensor.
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
    const TensorCell* cell =
        field.param != nullptr ? static_cast<const TensorCell*>(field.param) : field.state;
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

/// The parameters of the last layer that has any. There are none if that is also the first such
/// layer or is tied to another, since it is then more than a head.
std::vector<const Field*> head_of(const Fields& fields) {
  std::vector<const Field*> body, head;
  for (const Field& field : fields.list()) {
    if (field.param != nullptr) body.push_back(&field);
  }
  while (!body.empty() && (head.empty() || body.back()->module == head[0]->module)) {
    head.push_back(body.back());
    body.pop_back();
  }
  const auto is_tied = [&](const Field* field) {
    return std::ranges::any_of(
        body, [&](const Field* other) { return other->param->is_same_as(*field->param); });
  };
  if (body.empty() || head[0]->module < 0 || std::ranges::any_of(head, is_tied)) return {};
  return head;
}

/// How many outputs the head in `given` has, if it differs from the model's in nothing else.
std::optional<int64_t> outputs_of(const std::vector<const Field*>& head,
                                  const NamedTensors& given) {
  std::optional<int64_t> outputs;
  for (const Field* field : head) {
    const auto found = given.find(field->path);
    Shape wanted = field->param->shape();
    if (found == given.end() || found->second.rank() == 0 || wanted.rank() == 0) return {};
    wanted[0] = outputs.value_or(found->second.size(0));
    if (found->second.shape() != wanted) return {};
    outputs = wanted[0];
  }
  return outputs;
}

}  // namespace

NamedTensors state(const Fields& fields) { return named_values(slots_of("state", fields)); }

void save(const Fields& fields, const std::string& path, const Metadata& metadata) {
  write_safetensors(path, named_values(slots_of("save", fields)), metadata);
}

void load(const Fields& fields, const std::string& path) {
  load_values(fields, read_safetensors(path), path);
}

std::optional<NewHead> load_pretrained(const Fields& fields, const std::string& path,
                                       const PretrainedOptions& options) {
  NamedTensors given = read_safetensors(path);
  const std::vector<const Field*> head = head_of(fields);
  const std::optional<int64_t> outputs = outputs_of(head, given);
  std::optional<NewHead> kept;
  if (outputs && (options.new_head || *outputs != head[0]->param->size(0))) {
    kept = {fields.modules()[head[0]->module].path, head[0]->param->size(0), *outputs};
    for (const Field* field : head) given[field->path] = field->param->value();
  }
  load_values(fields, std::move(given), path);
  return kept;
}

void load_model(const Fields& fields, const NamedTensors& values) {
  assign<ShapeError>(slots_of("load_model", fields), values, "load_model: the state", "state");
}

}  // namespace ferry::detail

void ferry::load_values(const detail::Fields& fields, NamedTensors values,
                        const std::string& path) {
  detail::assign<FileError>(detail::slots_of("load", fields), std::move(values), path, "file");
}
