// Finds the parameters that a model holds and does not name. Every live Param and AnyPart is known
// by its address, so those that lie in a layer's bytes, or in a vector that it has there, are its
// own. What lies behind a pointer or a std::function is not.

#include <cstring>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/format.hpp"
#include "ferry/chain.hpp"
#include "nn/local_name.hpp"
#include "tensor/data.hpp"
#include "tensor/located.hpp"

namespace ferry {
namespace {

using detail::AnyPart;
using detail::Field;
using detail::Fields;
using detail::Footprint;

using Cells = std::unordered_set<const void*>;

/// From each address up to the next, the innermost object there; null if there is none.
class Owners {
 public:
  explicit Owners(const std::vector<Footprint>& footprints) {
    for (const Footprint& footprint : footprints) {
      const auto start = reinterpret_cast<uintptr_t>(footprint.start);
      const uintptr_t end = start + footprint.bytes;
      const Footprint* beyond = at(end);
      spans_.erase(spans_.lower_bound(start), spans_.lower_bound(end));
      spans_[start] = &footprint;
      spans_[end] = beyond;
    }
  }

  const Footprint* at(uintptr_t address) const {
    return std::prev(spans_.upper_bound(address))->second;
  }
  const auto& spans() const { return spans_; }

 private:
  std::map<uintptr_t, const Footprint*> spans_ = {{0, nullptr}};
};

/// Three words, as a std::vector has them in libstdc++ and libc++.
struct VectorWords {
  uintptr_t start, end, limit;

  bool are_plausible() const {
    constexpr uintptr_t lowest_address = 1 << 16, most_bytes = 1 << 20;
    return start >= lowest_address && start <= end && end <= limit && limit - start <= most_bytes;
  }

  /// Tells a vector from three pointers to other people's layers: it is full, or it is more than
  /// half full of elements that repeat.
  bool enclose(const std::vector<Location>& found) const {
    if (limit == end) return true;
    if (limit - end >= end - start) return false;
    for (size_t count = 2; count <= found.size(); ++count) {
      const uintptr_t stride = (end - start) / count;
      if (found.size() % count != 0 || stride * count != end - start) continue;
      const size_t each = found.size() / count;
      bool repeats = (limit - end) % stride == 0;
      for (size_t i = each; repeats && i < found.size(); ++i) {
        repeats = found[i].address - found[i - each].address == stride;
      }
      if (repeats) return true;
    }
    return false;
  }
};

/// What lies in those bytes or in their vectors, and belongs to no other object of the model.
std::vector<Location> held_within(uintptr_t start, uintptr_t end, const Owners& owners) {
  constexpr uintptr_t word = sizeof(uintptr_t);
  std::vector<Location> held = locations_within(start, end);
  for (uintptr_t at = (start + word - 1) / word * word; at + 3 * word <= end; at += word) {
    VectorWords vector{};
    std::memcpy(&vector, reinterpret_cast<const void*>(at), sizeof vector);
    if (!vector.are_plausible()) continue;
    const std::vector<Location> found = locations_within(vector.start, vector.end);
    if (!vector.enclose(found)) continue;
    for (const Location& location : found) {
      if (owners.at(location.address) == nullptr) held.push_back(location);
    }
    at += 2 * word;
  }
  return held;
}

/// A lambda's captures lie in it, and so in any template that is made with it.
bool holds_lambda(const std::type_info& type) {
  const std::string name = local_name(type);
  return name == "lambda" || name.find("{lambda") != std::string::npos;
}

struct Stray {
  const Param* param;
  std::string holder;  ///< "layer 1 (Gate)"
  std::string after;   ///< The path of the named field that it follows, if there is one.
};

std::optional<Stray> first_stray(const Fields& fields, const Cells& named);

const Param* stray_at(const Location& location, const Cells& named) {
  const auto is_stray = [&](const Param* param) {
    return param != nullptr && param->has_value() && !named.contains(Internals::data(*param).get());
  };
  const auto* part = location.as<AnyPart>();
  if (part == nullptr) return is_stray(location.as<Param>()) ? location.as<Param>() : nullptr;
  const Fields inner = Fields::surveyed("", const_cast<AnyPart&>(*part));
  for (const Field& field : inner.list()) {
    if (is_stray(field.param)) return field.param;
  }
  const std::optional<Stray> deeper = first_stray(inner, named);
  return deeper ? deeper->param : nullptr;
}

std::optional<Stray> first_stray(const Fields& fields, const Cells& named) {
  const Owners owners(fields.footprints());
  for (auto span = owners.spans().begin(); span != owners.spans().end(); ++span) {
    const auto& [start, owner] = *span;
    if (owner == nullptr || owner->type == nullptr) continue;
    for (const Location& location : held_within(start, std::next(span)->first, owners)) {
      const Param* param = stray_at(location, named);
      if (param == nullptr || holds_lambda(*owner->type)) continue;
      const std::string type = local_name(*owner->type);
      const bool is_first = start == reinterpret_cast<uintptr_t>(owner->start);
      return Stray{param,
                   owner->path.empty() ? type : fmt::format("layer {} ({})", owner->path, type),
                   is_first ? "" : std::prev(span)->second->path};
    }
  }
  return {};
}

void require_distinct_paths(const char* caller, const Fields& fields) {
  std::unordered_map<std::string_view, const void*> by_path;
  for (const Field& field : fields.list()) {
    if (field.mode != nullptr) continue;
    const void* identity = field.tensor;
    if (field.param != nullptr) identity = Internals::data(*field.param).get();
    if (field.state != nullptr) identity = Internals::data(*field.state).get();
    if (by_path.emplace(field.path, identity).first->second == identity) continue;
    throw Error(
        fmt::format("{}: two parts of the model are named {}, so one would be lost. Rename one.",
                    caller, field.path));
  }
}

}  // namespace

void Fields::require_complete(const char* caller) const {
  require_distinct_paths(caller, *this);
  Cells named;
  for (const Field& field : list_) {
    if (field.param != nullptr) named.insert(Internals::data(*field.param).get());
  }
  const std::optional<Stray> stray = first_stray(*this, named);
  if (!stray) return;
  throw Error(fmt::format(
      "{}: {} holds a parameter of {} {}{} that FERRY_LAYER does not name, so it would be neither "
      "trained nor saved. Name its field in FERRY_LAYER, or in FERRY_FIXED if that is meant.",
      caller, stray->holder, stray->param->dtype(), stray->param->shape(),
      stray->after.empty() ? "" : fmt::format(", in a field after {},", stray->after)));
}

void detail::require_plain(const Fields& function) {
  const std::optional<Stray> stray = first_stray(function, {});
  if (!stray) return;
  throw Error(fmt::format(
      "{} is given as a plain function, but holds a parameter of {} {}, which would be neither "
      "trained nor saved. Make it a layer of its own with FERRY_LAYER, or name the field in "
      "FERRY_FIXED.",
      stray->holder, stray->param->dtype(), stray->param->shape()));
}

}  // namespace ferry
