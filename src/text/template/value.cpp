#include "text/template/value.hpp"

#include "io/bytes.hpp"

namespace ferry::text::jinja {

Value::Value(MarkedText text) : data_(std::make_shared<const MarkedText>(std::move(text))) {}

Value::Value(List list) {
  hold(list.items);
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) {
  hold(dict.keys);
  hold(dict.values);
  data_ = std::make_shared<const Dict>(std::move(dict));
}

Value::Value(Loop loop) {
  hold({loop.items.get(), 1});
  data_ = std::move(loop);
}

void Value::hold(std::span<const Value> parts) {
  // Comparing, printing and freeing a value all recurse through it.
  constexpr int deepest = 64;
  for (const Value& part : parts) depth_ = std::max(depth_, part.depth_ + 1);
  if (depth_ > deepest) throw Fault(fmt::format("it nests values more than {} deep", deepest));
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (const auto* string = as<MarkedText>()) return !string->empty();
  if (const auto* list = as<List>())
    return !list->items.empty() || list->kind == List::Kind::generator;
  if (const auto* dict = as<Dict>()) return !dict->keys.empty();
  return !is_absent();
}

const MarkedText& Value::text() const {
  if (const auto* string = as<MarkedText>()) return *string;
  throw expected("a string", *this);
}

int64_t Value::integer() const {
  if (const auto* whole = as<int64_t>()) return *whole;
  if (const auto* flag = as<bool>()) return *flag ? 1 : 0;
  throw expected("an integer", *this);
}

double Value::number() const {
  if (const auto* real = as<double>()) return *real;
  if (!is_integer()) throw expected("a number", *this);
  return static_cast<double>(integer());
}

std::string Value::description() const {
  const auto* undefined = as<Undefined>();
  if (undefined != nullptr && !undefined->name.empty())
    return "the undefined " + excerpt(undefined->name);
  constexpr const char* kinds[] = {"an undefined value",
                                   "none",
                                   "a boolean",
                                   "an integer",
                                   "a float",
                                   "a string",
                                   "a list",
                                   "a dict",
                                   "a loop",
                                   "a namespace",
                                   "a macro"};
  static_assert(std::size(kinds) == std::variant_size_v<decltype(data_)>);
  return kinds[data_.index()];
}

uint64_t Value::shallow_cost() const {
  if (const auto* string = as<MarkedText>()) return string->size();
  if (const auto* list = as<List>()) return list->items.size() * Budget::step;
  if (const auto* dict = as<Dict>()) return dict->keys.size() * Budget::step;
  return 0;
}

Fault expected(std::string_view what, const Value& found) {
  return Fault(fmt::format("expected {}, found {}", what, found.description()));
}

std::vector<Value> CallArguments::bind(std::span<const std::string_view> parameters) const {
  if (positional.size() > parameters.size()) {
    throw Fault(fmt::format("\"{}\" is given {} arguments, but takes at most {}", callee,
                            positional.size(), parameters.size()));
  }
  std::vector<Value> values = positional;
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const size_t index = std::ranges::find(parameters, name) - parameters.begin();
    if (index == parameters.size() || index < positional.size()) {
      throw Fault(fmt::format("\"{}\" does not take the argument \"{}\" here", callee, name));
    }
    values[index] = value;
  }
  return values;
}

}  // namespace ferry::text::jinja
