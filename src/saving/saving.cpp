#include "ferry/saving.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/format.hpp"
#include "base/printable.hpp"
#include "ferry/arrays.hpp"
#include "ferry/partial_loading.hpp"
#include "optim/soundness.hpp"
#include "saving/migration.hpp"
#include "saving/optimiser_files.hpp"
#include "saving/saving.hpp"
#include "tensor/apply.hpp"
#include "tensor/data.hpp"
#include "tensor/host.hpp"

namespace ferry::detail {
namespace {

/// A place in a model that holds a tensor, with all the names that lead to it.
struct Slot {
  const TensorCell* cell;  ///< Null for a plain tensor.
  Tensor* tensor;
  Soundness soundness;
  std::vector<std::string> names;

  Tensor value() const { return cell != nullptr ? cell->value() : *tensor; }
  /// The value in a form that `set` needs no memory for.
  Tensor prepared(const Tensor& given) const {
    const Tensor old = value();
    Tensor moved = given.to(old.device(), old.dtype());
    if (cell == nullptr) return moved;
    const core::AxisList order = core::memory_order(Internals::data(*cell)->operand.layout);
    return layout_of(moved).offset == 0 ? in_order(moved, order) : copy_in_order(moved, order);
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
    if (position == slots.size())
      slots.push_back({cell, field.tensor, soundness_of(fields, field)});
    slots[position].names.push_back(field.path);
  }
  if (slots.empty()) {
    throw Error(fmt::format(
        "{}: the model holds no tensors. A layer of your own names its parts with FERRY_LAYER.",
        caller));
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

bool any_holds(const Tensor& flags) { return any_of(flags).item<bool>(); }

const char* fault_in(const Tensor& values) { return any_holds(isnan(values)) ? "NaN" : "infinity"; }

/// Where the values come from.
struct Source {
  std::string name;
  const char* kind;  ///< "file" or "state"
  bool may_bring_infinities;
};

/// Notes in `differences` if `found` would make any of the slot's elements unsound.
void check_soundness(const Tensor& found, const Source& source, const Slot& slot,
                     std::vector<std::string>& differences) {
  if (slot.soundness == Soundness::anything || !is_floating(found.dtype())) return;
  const Tensor old = slot.value();
  if (Internals::data(found).is_traced() || Internals::data(old).is_traced()) return;
  const Tensor rounded = found.to(old.dtype());
  Tensor spoils = is_unsound(rounded, slot.soundness);
  if (!any_holds(spoils)) return;
  const Tensor present = old.to(found.device());
  spoils = spoils & (rounded != present) & !(isnan(rounded) & isnan(present));
  if (any_holds(spoils & isfinite(found))) {
    differences.push_back(fmt::format("{} has values in the {} that are too large for {}",
                                      slot.names[0], source.kind, old.dtype()));
  } else if (any_holds(source.may_bring_infinities ? spoils & isnan(found) : spoils)) {
    differences.push_back(
        fmt::format("{} holds {} in the {}", slot.names[0], fault_in(found), source.kind));
  }
}

/// Takes the slot's value out of `given`, and notes in `differences` whatever is wrong with it.
Tensor take(NamedTensors& given, const Source& source, const Slot& slot,
            std::vector<std::string>& differences) {
  const char* kind = source.kind;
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
    } else if (taken_name == nullptr) {
      check_soundness(found, source, slot, differences);
    } else if (!same_bits(found, taken)) {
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

template <class Refusal>
void assign(const char* caller, const Fields& fields, NamedTensors given, const Source& source) {
  const std::vector<Slot> slots = slots_of(caller, fields);
  migrate_imported_models(fields, given);
  std::vector<std::string> differences = fit_to_optimisers(fields, source.kind, given);
  std::vector<Tensor> values;
  values.reserve(slots.size());
  for (const Slot& slot : slots) values.push_back(take(given, source, slot, differences));
  for (const auto& [name, tensor] : given) {
    if (name.ends_with("num_batches_tracked")) continue;
    differences.push_back(fmt::format("{} {} is not in the model", name, tensor.shape()));
  }
  if (!differences.empty()) throw Refusal(mismatch(source.name, differences));

  // A device may run out of memory, so all values get there before the first is set.
  for (size_t i = 0; i < slots.size(); ++i) values[i] = slots[i].prepared(values[i]);
  std::vector<std::pair<const TensorCell*, Tensor>> cells;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].cell != nullptr) cells.emplace_back(slots[i].cell, values[i]);
  }
  Internals::set_together(cells);
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].cell == nullptr) *slots[i].tensor = values[i];
  }
}

NamedTensors named_values(const Fields& fields, const std::vector<Slot>& slots) {
  NamedTensors tensors = rules_of_optimisers(fields);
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

NamedTensors state(const Fields& fields) { return named_values(fields, slots_of("state", fields)); }

void save(const Fields& fields, const std::string& path, const Metadata& metadata) {
  const std::vector<Slot> slots = slots_of("save", fields);
  for (const Slot& slot : slots) {
    if (slot.soundness == Soundness::anything || !is_floating(slot.value().dtype())) continue;
    // On the CPU, since a GPU would first have to compile the test.
    const Tensor values = cpu(slot.value());
    if (!any_holds(is_unsound(values, slot.soundness))) continue;
    throw FileError(fmt::format(
        "Cannot write {}: {} is not finite; it holds {}. Any earlier file is unchanged. If this "
        "is a mask, hold it in a Tensor or a State.",
        path, slot.names[0].empty() ? "the model" : slot.names[0], fault_in(values)));
  }
  write_safetensors(path, named_values(fields, slots), metadata);
  warn_of_skipped_updates(fields);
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

LoadedPart load_part(const Fields& fields, const std::string& path,
                     const LoadPartOptions& options) {
  const std::vector<Slot> slots = slots_of("load_part", fields);
  const NamedTensors own = named_values(fields, slots);
  LoadedPart part;
  NamedTensors given;
  std::map<std::string, std::string> names_in_file;
  for (const auto& [name, tensor] : read_safetensors(path)) {
    std::string wanted = name.starts_with(options.prefix) ? name.substr(options.prefix.size()) : "";
    if (!wanted.empty() && options.rename) wanted = options.rename(wanted);
    // A model that is one Param has the empty name.
    if (!own.contains(wanted) || (wanted.empty() && name != options.prefix)) {
      part.unused.push_back(name);
    } else if (const auto [first, is_new] = names_in_file.emplace(wanted, name); is_new) {
      given[wanted] = tensor;
    } else {
      throw FileError(
          mismatch(path, {fmt::format("{} and {} both become {}", core::printable(first->second),
                                      core::printable(name), wanted)}));
    }
  }
  if (given.empty()) {
    const std::string first = part.unused.empty() ? "nothing" : core::printable(part.unused[0]);
    throw FileError(
        mismatch(path, {fmt::format("no name fits: the model's first is {}, and the file's is {}",
                                    own.begin()->first, first)}));
  }
  for (const Slot& slot : slots) {
    const auto is_given = [&](const std::string& name) { return given.contains(name); };
    if (!options.allow_missing || std::ranges::any_of(slot.names, is_given)) continue;
    part.missing.push_back(slot.names[0]);
    given[slot.names[0]] = slot.value();
  }
  load_values(fields, std::move(given), path);
  return part;
}

void load_model(const Fields& fields, const NamedTensors& values) {
  assign<ShapeError>("load_model", fields, values, {"load_model: the state", "state", true});
}

}  // namespace ferry::detail

void ferry::load_values(const detail::Fields& fields, NamedTensors values,
                        const std::string& path) {
  detail::assign<FileError>("load", fields, std::move(values), {path, "file", false});
}
