#include "onnx/file/attributes.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "onnx/file/source.hpp"

namespace ferry::onnx {

void Attributes::ignore(std::string_view name) {
  if (const AttributeProto* found = node_.attribute(name)) {
    was_read_[found - node_.attributes.data()] = true;
  }
}

void Attributes::refuse(std::string_view what) { refusals_.emplace_back(what); }

void Attributes::require(std::string_view name) {
  if (!has(name)) refuse(fmt::format("without the attribute {}", name));
}

const AttributeProto* Attributes::find(std::string_view name, AttributeType type) {
  ignore(name);
  const AttributeProto* found = node_.attribute(name);
  if (found == nullptr || found->type == type) return found;
  refuse(fmt::format("with the wrong kind of value for {}", name));
  return nullptr;
}

int64_t Attributes::integer(std::string_view name, int64_t otherwise) {
  const AttributeProto* found = find(name, AttributeType::integer);
  return found != nullptr ? found->integers[0] : otherwise;
}

int64_t Attributes::count(std::string_view name) {
  require(name);
  const int64_t value = integer(name, 1);
  if (value < 1 || value > largest_size) refuse(fmt::format("with {} = {}", name, value));
  return std::clamp<int64_t>(value, 1, largest_size);
}

double Attributes::real(std::string_view name, double otherwise) {
  const AttributeProto* found = find(name, AttributeType::real);
  return found != nullptr ? found->reals[0] : otherwise;
}

std::string Attributes::text(std::string_view name) {
  const AttributeProto* found = find(name, AttributeType::text);
  return found != nullptr ? std::string(found->texts[0]) : "";
}

std::string Attributes::choice(std::string_view name,
                               std::initializer_list<std::string_view> options) {
  std::string value = text(name);
  if (std::ranges::count(options, value) > 0) return value;
  if (!value.empty()) refuse(fmt::format("with {} = \"{}\"", name, value));
  return std::string(*options.begin());
}

std::optional<DType> Attributes::dtype(std::string_view name) {
  if (!has(name)) return std::nullopt;
  const int64_t type = integer(name, 0);
  if (!dtype_for(type)) refuse("with the type " + type_name(type));
  return dtype_for(type);
}

Tensor Attributes::tensor(std::string_view name) {
  const AttributeProto* found = find(name, AttributeType::tensor);
  if (found == nullptr) return {};
  if (dtype_for(found->tensors[0].type)) return source_.tensor(found->tensors[0]);
  refuse("with the type " + type_name(found->tensors[0].type));
  return {};
}

Integers Attributes::integers(std::string_view name) {
  const AttributeProto* found = find(name, AttributeType::integers);
  return found != nullptr ? found->integers : Integers();
}

Integers Attributes::sizes(std::string_view name, int64_t least) {
  Integers values = integers(name);
  const auto is_wild = [&](int64_t value) { return value < least || value > largest_size; };
  if (std::ranges::any_of(values, is_wild)) {
    refuse(fmt::format("with {} = [{}]", name, fmt::join(values, ", ")));
  }
  return values;
}

std::vector<double> Attributes::reals(std::string_view name) {
  const AttributeProto* found = find(name, AttributeType::reals);
  return found != nullptr ? found->reals : std::vector<double>();
}

std::vector<std::string_view> Attributes::texts(std::string_view name) {
  const AttributeProto* found = find(name, AttributeType::texts);
  return found != nullptr ? found->texts : std::vector<std::string_view>();
}

std::vector<std::string> Attributes::refusals() const {
  std::vector<std::string> all = refusals_;
  for (size_t i = 0; i < was_read_.size(); ++i) {
    if (was_read_[i]) continue;
    all.push_back(fmt::format("with the attribute {}", node_.attributes[i].name));
  }
  return all;
}

}  // namespace ferry::onnx
