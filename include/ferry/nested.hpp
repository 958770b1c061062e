#pragma once

// Finds the tensors in what compiled functions and scans take and give.

#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/gradient.hpp"

FERRY_EXPORT_BEGIN
namespace ferry::detail {

class Visitor {
 public:
  /// Each that holds a value, in order. It may be replaced.
  virtual void tensor(Tensor& x) = 0;
  /// All else that the value is made of: its numbers, its text and its sizes.
  virtual void bytes(const void* /*start*/, size_t /*count*/) {}

 protected:
  ~Visitor() = default;
};

void visit_gradients(Gradients& gradients, Visitor& visitor);

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

/// One of ferry's own structs, such as a Batch.
template <class T>
concept HasMembers = requires(T& value) {
  value.ferry_members();
};

template <class T>
concept Sequence = Container<T> && !requires {
  typename T::key_type;
};

template <class T>
concept PlainSequence = Sequence<T> && Plain<typename T::value_type>;

/// Unlike a span, whose copy would have the same elements.
template <class T>
concept OwnsElements = !std::is_same_v<decltype(*std::declval<T&>().begin()),
                                       decltype(*std::declval<const T&>().begin())>;

/// Is it made of tensors, numbers and text alone, in a way that can be seen?
template <class Qualified>
constexpr bool is_nested();

template <class Tuple, size_t... I>
constexpr bool are_nested(std::index_sequence<I...> /*positions*/) {
  return ((!std::is_const_v<std::tuple_element_t<I, Tuple>> &&
           !std::is_reference_v<std::tuple_element_t<I, Tuple>> &&
           is_nested<std::tuple_element_t<I, Tuple>>()) &&
          ...);
}

template <class... Members>
constexpr bool are_nested(const std::tuple<Members&...>* /*members*/) {
  return (is_nested<Members>() && ...);
}

template <class Qualified>
constexpr bool is_nested() {
  using T = std::remove_cvref_t<Qualified>;
  if constexpr (std::is_same_v<T, Tensor> || std::is_same_v<T, Gradients> || Plain<T>) {
    return true;
  } else if constexpr (HasMembers<T>) {
    return are_nested(static_cast<decltype(std::declval<T&>().ferry_members())*>(nullptr));
  } else if constexpr (TupleLike<T>) {
    return are_nested<T>(std::make_index_sequence<std::tuple_size_v<T>>());
  } else if constexpr (Sequence<T>) {
    return PlainSequence<T> || (OwnsElements<T> && is_nested<typename T::value_type>());
  } else if constexpr (Optional<T> && requires { typename T::value_type; }) {
    return is_nested<typename T::value_type>();
  } else if constexpr (Container<T> && requires { typename T::mapped_type; }) {
    return is_nested<typename T::mapped_type>() &&
           (Plain<typename T::key_type> || std::is_same_v<typename T::key_type, std::string>);
  }
  return false;
}

template <class T>
concept Nested = is_nested<T>();

template <class T>
void visit_nested(T& value, Visitor& visitor) {
  const auto note = [&](auto number) { visitor.bytes(&number, sizeof number); };
  const auto visit_all = [&](auto&... parts) { (visit_nested(parts, visitor), ...); };
  if constexpr (std::is_same_v<T, Tensor>) {
    note(value.has_value());
    if (value.has_value()) visitor.tensor(value);
  } else if constexpr (std::is_same_v<T, Gradients>) {
    visit_gradients(value, visitor);
  } else if constexpr (Plain<T>) {
    note(value);
  } else if constexpr (HasMembers<T>) {
    std::apply(visit_all, value.ferry_members());
  } else if constexpr (TupleLike<T>) {
    std::apply(visit_all, value);
  } else if constexpr (Optional<T>) {
    note(value.has_value());
    if (value.has_value()) visit_nested(*value, visitor);
  } else if constexpr (requires { typename T::mapped_type; }) {
    note(value.size());
    for (auto& [key, part] : value) {
      std::remove_cvref_t<decltype(key)> own = key;
      visit_nested(own, visitor);
      visit_nested(part, visitor);
    }
  } else {
    note(value.size());
    if constexpr (Plain<typename T::value_type>) {
      for (const typename T::value_type number : value) note(number);
    } else {
      for (auto& part : value) visit_nested(part, visitor);
    }
  }
}

template <Nested T>
std::vector<Tensor> tensors_in(T value) {
  struct Collector final : Visitor {
    void tensor(Tensor& x) override { found.push_back(x); }
    std::vector<Tensor> found;
  } collector;
  visit_nested(value, collector);
  return std::move(collector.found);
}

/// The value, with these in place of its tensors.
template <Nested T>
T with_tensors(T value, const std::vector<Tensor>& tensors) {
  struct Filler final : Visitor {
    void tensor(Tensor& x) override { x = all->at(next++); }
    const std::vector<Tensor>* all = nullptr;
    size_t next = 0;
  } filler;
  filler.all = &tensors;
  visit_nested(value, filler);
  return value;
}

}  // namespace ferry::detail
FERRY_EXPORT_END
