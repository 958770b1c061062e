#pragma once

// A model is any struct whose parts are named with FERRY_LAYER. Moving, saving and training
// follow from that list.

#include <string>
#include <type_traits>
#include <vector>

#include "ferry/cell.hpp"

/// Names a layer's parts: Params, States, Tensors, ModeSwitches, other layers, and optionals and
/// containers of those. Anything else in the list is passed over.
#define FERRY_LAYER(...)                                                                  \
  void ferry_fields(::ferry::detail::Fields& ferry_list, const std::string& ferry_path) { \
    ferry_list.add_named(ferry_path, #__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__);            \
  }

namespace ferry {

namespace detail {

/// One leaf of a model. Exactly one of the pointers is set.
struct Field {
  std::string path;  ///< "2.conv.weight"
  Param* param = nullptr;
  State* state = nullptr;
  Tensor* tensor = nullptr;
  ModeSwitch* mode = nullptr;
};

class Fields;

template <class T>
concept HasFields = requires(T& layer, Fields& fields) {
  layer.ferry_fields(fields, std::string());
};

/// The leaves of a model, in the order of their declaration. A tied one appears under each path.
class Fields {
 public:
  Fields() = default;
  /// Only functions that were given a model to change may write through the pointers.
  template <class Model>
  explicit Fields(const Model& model) {
    add("", const_cast<Model&>(model));
  }

  template <class T>
  void add(const std::string& path, T& part) {
    if constexpr (std::is_same_v<T, Param>) {
      if (part.has_value()) list_.push_back({.path = path, .param = &part});
    } else if constexpr (std::is_same_v<T, State>) {
      if (part.has_value()) list_.push_back({.path = path, .state = &part});
    } else if constexpr (std::is_same_v<T, Tensor>) {
      if (part.has_value()) list_.push_back({.path = path, .tensor = &part});
    } else if constexpr (std::is_same_v<T, ModeSwitch>) {
      list_.push_back({.path = path, .mode = &part});
    } else if constexpr (HasFields<T>) {
      part.ferry_fields(*this, path);
    } else if constexpr (requires { part.has_value(), *part; }) {
      if (part.has_value()) add(path, *part);
    } else if constexpr (requires { part.begin(), part.end(); }) {
      int index = 0;
      for (auto&& element : part) add(child_path(path, std::to_string(index++)), element);
    } else {
      static_assert(!HasFields<std::remove_const_t<T>> && !std::is_base_of_v<Cell, T> &&
                        !std::is_same_v<T, const Tensor>,
                    "the parts named in FERRY_LAYER must not be const");
    }
  }

  /// `names` is the comma-separated list of the parts.
  template <class... Parts>
  void add_named(const std::string& path, [[maybe_unused]] const char* names, Parts&... parts) {
    (add(child_path(path, next_name(names)), parts), ...);
  }

  static std::string child_path(const std::string& path, const std::string& name) {
    return path.empty() ? name : path + "." + name;
  }

  const std::vector<Field>& list() const { return list_; }

 private:
  static std::string next_name(const char*& names);

  std::vector<Field> list_;
};

/// Gives the model new cells that hold `convert` of the old ones' values, keeping its ties.
void replace_cells(const Fields& fields, Tensor (*convert)(const Tensor&));
void replace_cells(const Fields& fields, const Device& device);
void set_modes(const Fields& fields, Mode mode);

template <class Model, class Change>
Model with_new_cells(Model model, const Change& change) {
  replace_cells(Fields(model), change);
  return model;
}

template <class Model>
Model converted(const Model& model, Tensor (*convert)(const Tensor&)) {
  return with_new_cells(model, convert);
}

}  // namespace detail

// These return a model with parameters of its own, even if nothing had to move. Ties are kept.

template <detail::HasFields Model>
[[nodiscard]] Model gpu(const Model& model) {
  return detail::converted(model, gpu);
}

template <detail::HasFields Model>
[[nodiscard]] Model cuda(const Model& model) {
  return detail::converted(model, cuda);
}

template <detail::HasFields Model>
[[nodiscard]] Model cpu(const Model& model) {
  return detail::converted(model, cpu);
}

/// To a given device, leaving the dtypes alone.
template <detail::HasFields Model>
[[nodiscard]] Model to(const Model& model, const Device& device) {
  return detail::with_new_cells(model, device);
}

template <detail::HasFields Model>
[[nodiscard]] Model clone(const Model& model) {
  return detail::converted(model, [](const Tensor& value) { return value; });
}

/// Turns dropout and batch statistics on, off, or back to following the gradient.
template <detail::HasFields Model>
void set_mode(const Model& model, Mode mode) {
  detail::set_modes(detail::Fields(model), mode);
}

template <detail::HasFields Model>
void train_mode(const Model& model) {
  set_mode(model, Mode::train);
}

template <detail::HasFields Model>
void test_mode(const Model& model) {
  set_mode(model, Mode::test);
}

}  // namespace ferry
