#include "text/template/builtins/operators.hpp"

#include <cmath>
#include <cstring>
#include <optional>

#include "text/template/builtins/printing.hpp"

namespace ferry::text::jinja {
namespace {

std::optional<size_t> position_of(const Value& wanted, const std::vector<Value>& values,
                                  Budget& budget) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (equals(values[i], wanted, budget)) return i;
  }
  return {};
}

bool contains(const Value& whole, const Value& part, Budget& budget) {
  if (const auto* string = whole.as<MarkedText>()) {
    budget.spend(string->size());
    return find_text(string->view(), part.text().view()) != std::string_view::npos;
  }
  return position_of(part, elements_of(whole, budget), budget).has_value();
}

int64_t integer_arithmetic(std::string_view name, int64_t left, int64_t right) {
  int64_t result = 0;
  if (name == "//" || name == "%") {
    if (right == -1) return name == "%" ? 0 : integer_arithmetic("-", 0, left);
    // Python rounds down, where C++ rounds towards zero.
    const bool differs = left % right != 0 && (left < 0) != (right < 0);
    return name == "%" ? left % right + (differs ? right : 0) : left / right - (differs ? 1 : 0);
  }
  if (name == "+"   ? __builtin_add_overflow(left, right, &result)
      : name == "-" ? __builtin_sub_overflow(left, right, &result)
                    : __builtin_mul_overflow(left, right, &result)) {
    throw Fault("an integer grows past 64 bits");
  }
  return result;
}

Value arithmetic(std::string_view name, const Value& left, const Value& right) {
  const double x = left.number(), y = right.number();
  if (y == 0 && (name == "/" || name == "//" || name == "%")) throw Fault("it divides by zero");
  if (name == "/") return x / y;
  if (left.is_integer() && right.is_integer())
    return integer_arithmetic(name, left.integer(), right.integer());
  if (name == "//" || name == "%") throw unsupported("for floats the operator", name);
  return name == "+" ? x + y : name == "-" ? x - y : x * y;
}

Value repeated(const Value& sequence, int64_t times, Budget& budget) {
  if (times < 0 || sequence.shallow_cost() == 0) times = 0;
  budget.spend(times, sequence.shallow_cost());
  if (const auto* list = sequence.as<List>()) {
    List result = {.kind = list->kind};
    for (int64_t i = 0; i < times; ++i)
      result.items.insert(result.items.end(), list->items.begin(), list->items.end());
    return result;
  }
  const MarkedText& text = sequence.text();
  MarkedText result;
  for (int64_t i = 0; i < times; ++i) result.append(text);
  return result;
}

Value loop_attribute(const Loop& loop, std::string_view name) {
  const std::vector<Value>& items = loop.items->as<List>()->items;
  const int64_t index = loop.index, length = std::ssize(items);
  if (name == "index") return index + 1;
  if (name == "index0") return index;
  if (name == "revindex") return length - index;
  if (name == "revindex0") return length - index - 1;
  if (name == "first") return index == 0;
  if (name == "last") return index == length - 1;
  if (name == "length") return length;
  if (name == "depth") return int64_t{1};
  if (name == "depth0") return int64_t{0};
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && index + 1 < length) return items[index + 1];
  return Undefined{std::string(name)};
}

/// Where each character starts, and then the text's size.
std::vector<size_t> character_starts(const MarkedText& text, Budget& budget) {
  budget.spend(text.size(), 4);
  std::vector<size_t> starts;
  for (size_t offset = 0; offset < text.size(); ++offset) {
    if (!is_continuation(text.view()[offset])) starts.push_back(offset);
  }
  starts.push_back(text.size());
  return starts;
}

/// Calls `visit` with each index that the slice takes from a sequence of this length.
template <class Visit>
void each_in_slice(int64_t length, const Value& start, const Value& stop, const Value& step,
                   const Visit& visit) {
  const int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  if (stride == 0) throw Fault("a slice has the step 0");
  const int64_t low = stride > 0 ? 0 : -1, high = length + low;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is<None>()) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), low, high);
  };
  const int64_t end = bound(stop, stride > 0 ? high : low);
  for (int64_t i = bound(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride)
    visit(i);
}

}  // namespace

Value apply_operator(std::string_view name, const Value& left, const Value& right, Budget& budget) {
  if (name == "==" || name == "!=") return equals(left, right, budget) == (name == "==");
  if (name == "in" || name == "not in") return contains(right, left, budget) == (name == "in");
  if (name == "<") return is_less(left, right, budget);
  if (name == ">") return is_less(right, left, budget);
  if (name == "<=") return !is_less(right, left, budget);
  if (name == ">=") return !is_less(left, right, budget);
  if (name == "**") throw unsupported("the operator", name);
  if (name == "~" || (name == "+" && left.is<MarkedText>() && right.is<MarkedText>())) {
    MarkedText text;
    print(left, text, budget);
    print(right, text, budget);
    return text;
  }
  if (left.is_number() && right.is_number()) return arithmetic(name, left, right);
  if (name == "+" && left.is<List>() && right.is<List>()) {
    List list = {elements_of(left, budget), left.as<List>()->kind};
    for (Value& item : elements_of(right, budget)) list.items.push_back(std::move(item));
    return list;
  }
  if (name == "*" && right.is_integer()) return repeated(left, right.integer(), budget);
  if (name == "*" && left.is_integer()) return repeated(right, left.integer(), budget);
  if (name == "%" && left.is<MarkedText>()) throw unsupported("formatting a string with", name);
  throw Fault(
      fmt::format("\"{}\" cannot take {} and {}", name, left.description(), right.description()));
}

bool equals(const Value& left, const Value& right, Budget& budget) {
  budget.spend(Budget::step + std::min(left.shallow_cost(), right.shallow_cost()));
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.is<MarkedText>() && right.is<MarkedText>())
    return left.text().view() == right.text().view();
  if (const List* a = left.as<List>(), *b = right.as<List>(); a != nullptr && b != nullptr) {
    return a->kind == b->kind &&
           std::ranges::equal(a->items, b->items,
                              [&](const Value& x, const Value& y) { return equals(x, y, budget); });
  }
  if (const Dict* a = left.as<Dict>(), *b = right.as<Dict>(); a != nullptr && b != nullptr) {
    for (size_t i = 0; i < a->keys.size(); ++i) {
      const std::optional<size_t> other = position_of(a->keys[i], b->keys, budget);
      if (!other || !equals(a->values[i], b->values[*other], budget)) return false;
    }
    return a->keys.size() == b->keys.size();
  }
  if (left.is<Variables*>() && right.is<Variables*>())
    return *left.as<Variables*>() == *right.as<Variables*>();
  return left.is_absent() && right.is_absent() && left.is<None>() == right.is<None>();
}

bool is_less(const Value& left, const Value& right, Budget& budget) {
  budget.spend(Budget::step + std::min(left.shallow_cost(), right.shallow_cost()));
  if (left.is_integer() && right.is_integer()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.number() < right.number();
  if (left.is<MarkedText>() && right.is<MarkedText>())
    return left.text().view() < right.text().view();
  throw Fault(
      fmt::format("{} and {} cannot be put in order", left.description(), right.description()));
}

Value item_of(const Value& subject, const Value& key, Budget& budget) {
  if (subject.is<Undefined>()) throw expected("a value with attributes or items", subject);
  budget.spend(key.shallow_cost());
  const std::string_view name = key.is<MarkedText>() ? key.text().view() : "";
  const auto index_in = [&](int64_t length) -> std::optional<int64_t> {
    if (!key.is_integer() || key.integer() < -length || key.integer() >= length) return {};
    return (key.integer() + length) % length;
  };
  if (const auto* dict = subject.as<Dict>()) {
    if (const auto position = position_of(key, dict->keys, budget)) return dict->values[*position];
  } else if (const auto* list = subject.as<List>()) {
    if (const auto index = index_in(std::ssize(list->items))) return list->items[*index];
  } else if (subject.is<MarkedText>() && key.is_integer()) {
    const std::vector<size_t> starts = character_starts(subject.text(), budget);
    if (const auto index = index_in(std::ssize(starts) - 1))
      return subject.text().part(starts[*index], starts[*index + 1]);
  } else if (const auto* space = subject.as<Variables*>()) {
    if (const auto found = (*space)->find(name); found != (*space)->end()) return found->second;
  } else if (const auto* loop = subject.as<Loop>()) {
    return loop_attribute(*loop, name);
  }
  return Undefined{std::string(name.substr(0, 64))};
}

Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step,
               Budget& budget) {
  if (const auto* list = subject.as<List>()) {
    List result = {.kind = list->kind};
    each_in_slice(std::ssize(list->items), start, stop, step,
                  [&](int64_t i) { result.items.push_back(list->items[i]); });
    budget.spend(result.items.size(), Budget::step);
    return result;
  }
  if (!subject.is<MarkedText>()) throw expected("a list or a string to slice", subject);
  const std::vector<size_t> starts = character_starts(subject.text(), budget);
  MarkedText result;
  each_in_slice(std::ssize(starts) - 1, start, stop, step,
                [&](int64_t i) { result.append(subject.text(), starts[i], starts[i + 1]); });
  return result;
}

void set_item(Dict& dict, Value key, Value value, Budget& budget) {
  if (const auto position = position_of(key, dict.keys, budget)) {
    dict.values[*position] = std::move(value);
  } else {
    dict.keys.push_back(std::move(key));
    dict.values.push_back(std::move(value));
  }
}

std::vector<Value> elements_of(const Value& subject, Budget& budget) {
  budget.spend(subject.shallow_cost(), subject.is<MarkedText>() ? Budget::step : 1);
  if (const auto* list = subject.as<List>()) return list->items;
  if (const auto* dict = subject.as<Dict>()) return dict->keys;
  if (subject.is<Undefined>()) return {};
  if (!subject.is<MarkedText>()) throw expected("a list, a dict or a string", subject);
  const std::vector<size_t> starts = character_starts(subject.text(), budget);
  std::vector<Value> characters;
  for (size_t i = 1; i < starts.size(); ++i)
    characters.emplace_back(subject.text().part(starts[i - 1], starts[i]));
  return characters;
}

std::vector<Value> pairs_of(const Value& subject, Budget& budget) {
  const auto* dict = subject.as<Dict>();
  if (dict == nullptr) throw expected("a dict", subject);
  budget.spend(subject.shallow_cost(), 3);
  std::vector<Value> pairs;
  pairs.reserve(dict->keys.size());
  for (size_t i = 0; i < dict->keys.size(); ++i)
    pairs.emplace_back(List{{dict->keys[i], dict->values[i]}, List::Kind::tuple});
  return pairs;
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  const void* found = ::memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

}  // namespace ferry::text::jinja
