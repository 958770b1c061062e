#pragma once

// The values of a template, which behave as Python's do.

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "text/marked_text.hpp"
#include "text/template/fault.hpp"

namespace ferry::text::jinja {

class Value;
struct Statement;

struct Undefined {
  std::string name = {};  ///< What was looked for, if that is known.
};
struct None {};

struct List {
  /// A generator, as `map` and `select` give, is true even when it is empty.
  enum class Kind { list, tuple, generator };
  std::vector<Value> items;
  Kind kind = Kind::list;
};

/// Keys and values, in the order in which they were given.
struct Dict {
  std::vector<Value> keys, values;
};

/// The variable `loop`.
struct Loop {
  std::shared_ptr<const Value> items;
  int64_t index;
};

/// A scope, or a namespace. Namespaces are the only values that change, and so could form cycles:
/// the renderer owns them, and a value only points at one.
using Variables = std::map<std::string, Value, std::less<>>;

/// Cheap to copy.
class Value {
 public:
  Value() = default;
  Value(Undefined value) : data_(std::move(value)) {}
  Value(None value) : data_(value) {}
  Value(bool value) : data_(value) {}
  Value(int64_t value) : data_(value) {}
  Value(double value) : data_(value) {}
  Value(const char*) = delete;
  Value(MarkedText text);
  Value(List list);
  Value(Dict dict);
  Value(Loop loop);
  Value(Variables* space) : data_(space) {}
  Value(const Statement* macro) : data_(macro) {}

  /// Null unless the value is a T.
  template <class T>
  const T* as() const {
    if constexpr (std::is_same_v<T, MarkedText> || std::is_same_v<T, List> ||
                  std::is_same_v<T, Dict>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared == nullptr ? nullptr : shared->get();
    } else {
      return std::get_if<T>(&data_);
    }
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }
  /// As an argument, it asks for the default.
  bool is_absent() const { return is<Undefined>() || is<None>(); }
  /// As in Python, booleans count.
  bool is_integer() const { return is<int64_t>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>(); }
  bool is_true() const;

  // Each throws if the value is of another type.
  const MarkedText& text() const;
  int64_t integer() const;
  double number() const;

  /// For messages: "a string", or "the undefined "x"".
  std::string description() const;
  /// For a budget: its bytes or its elements, without what those hold.
  uint64_t shallow_cost() const;

 private:
  void hold(std::span<const Value> parts);

  std::variant<Undefined, None, bool, int64_t, double, std::shared_ptr<const MarkedText>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, Loop, Variables*,
               const Statement*>
      data_;
  int depth_ = 0;
};

/// A string of the template's own.
inline Value own_string(std::string_view text) { return MarkedText(text, false); }

Fault expected(std::string_view what, const Value& found);

/// What a filter, a method or a function is called with.
struct CallArguments {
  std::string_view callee;
  std::vector<Value> positional = {};
  std::vector<std::pair<std::string_view, Value>> named = {};

  /// A value for each parameter, undefined if it was not given. Any other argument is a fault.
  std::vector<Value> bind(std::span<const std::string_view> parameters) const;
  template <class... Names>
  std::array<Value, sizeof...(Names)> take(const Names&... names) const {
    std::array<Value, sizeof...(Names)> values;
    std::ranges::move(bind(std::array<std::string_view, sizeof...(Names)>{names...}),
                      values.begin());
    return values;
  }
};

}  // namespace ferry::text::jinja
