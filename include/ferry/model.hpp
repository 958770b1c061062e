#pragma once

// A model is any struct whose parts are named with FERRY_LAYER. Moving, saving and training
// follow from that list.

#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include "ferry/cell.hpp"
#include "ferry/export.hpp"

/// Names a layer's parts: Params, States, Tensors, ModeSwitches, other layers, and optionals,
/// containers, tuples and maps of those. Anything else in the list is passed over, but a pointer to
/// a part does not compile: copies of the model would share it, even after a move.
///
/// `setup`, saving and loading throw if a field holds a parameter that the model does not name.
#define FERRY_LAYER(...)                                                                  \
  void ferry_fields(::ferry::detail::Fields& ferry_list, const std::string& ferry_path) { \
    ferry_list.add_named(ferry_path, #__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__);            \
  }

/// Names the fields whose parameters are meant to be no part of the model, as a teacher's are. They
/// are not trained, moved or saved.
#define FERRY_FIXED(...) \
  void ferry_fixed(::ferry::detail::Fields& ferry_list) const { ferry_list.pass_over(__VA_ARGS__); }

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {

class Fields;

std::string type_name(const std::type_info& type);
std::string function_name(const void* function);
void require_type(const std::type_info& found, const std::type_info& wanted);

template <class T>
std::string description_of(const void* part) {
  const T& layer = *static_cast<const T*>(part);
  if constexpr (requires { std::string(layer.description()); }) {
    return layer.description();
  } else if constexpr (std::is_pointer_v<T>) {
    return function_name(reinterpret_cast<const void*>(layer));
  } else {
    return type_name(typeid(T));
  }
}

}  // namespace detail

/// One layer of a model, as `modules` lists them. It refers into the model, and must not outlive
/// it.
class Module {
 public:
  std::string path;  ///< "2.conv". Empty for the model itself.
  int depth = 0;     ///< How many layers enclose it.

  /// What the layer's own `description()` gives, as in "Dense(784, 10)"; else its type's name.
  std::string description() const { return describe_(layer_); }

  template <class L>
  bool is() const {
    return *type_ == typeid(L);
  }
  /// Throws if the layer has another type.
  template <class L>
  const L& as() const {
    detail::require_type(*type_, typeid(L));
    return *static_cast<const L*>(layer_);
  }

 private:
  friend class detail::Fields;
  const void* layer_ = nullptr;
  const std::type_info* type_ = nullptr;
  std::string (*describe_)(const void*) = nullptr;
};

namespace detail {

/// How release 0.1 stored a leaf of an imported model, where that was not as it is stored now.
struct FormerLeaf {
  std::string path;  ///< Empty if it was not stored.
  bool is_param;
  Tensor value;  ///< What it was, if it was not stored.
};

/// One leaf of a model. Exactly one of the pointers is set.
struct Field {
  std::string path;  ///< "2.conv.weight"
  Param* param = nullptr;
  State* state = nullptr;
  Tensor* tensor = nullptr;
  ModeSwitch* mode = nullptr;
  int module = -1;  ///< The position in `Fields::modules` of the layer that has it, if one does.
  bool needs_f32 = false;  ///< `f16` and `bf16` leave it alone.
  std::optional<FormerLeaf> former = {};
};

/// The bytes of one of the objects that a model is made of.
struct Footprint {
  std::string path;
  const void* start;
  size_t bytes;
  const std::type_info* type;  ///< Null if it cannot hold a parameter that goes unnamed.
};

template <class T>
concept HasFields = requires(T& layer, Fields& fields) {
  layer.ferry_fields(fields, std::string());
};

template <class T>
concept Leaf = std::is_convertible_v<T*, TensorCell*> || std::is_same_v<T, Tensor> ||
    std::is_same_v<T, ModeSwitch>;

template <class T>
concept Iterable = requires(T& range) {
  std::begin(range) != std::end(range);
};

template <class T>
concept TupleLike = requires {
  std::tuple_size<T>::value;
};

template <class T>
concept Pointer = !std::is_function_v<T> && requires {
  typename std::iter_reference_t<T>;
};

template <class T>
concept Variant = requires(T& variant) {
  variant.valueless_by_exception();
};

template <class T>
concept Reference = requires(T& reference) {
  static_cast<typename T::type&>(reference.get());
};

template <class T>
using ElementOf = std::remove_cvref_t<decltype(*std::begin(std::declval<T&>()))>;

template <class T>
concept Optional = requires(T& holder) {
  holder.has_value(), *holder;
};

/// It owns its elements, and is not one of them itself, as a JSON value is.
template <class T>
concept Container = Iterable<T> && !std::is_same_v<typename T::value_type, T> && requires {
  typename T::allocator_type;
};

/// Is it a layer or a leaf, or does it hold or refer to one?
template <class Qualified>
constexpr bool has_parts();

template <class Tuple, size_t... I>
constexpr bool any_has_parts(std::index_sequence<I...> /*positions*/) {
  return (has_parts<std::tuple_element_t<I, Tuple>>() || ...);
}

template <template <class...> class Wrapper, class... Alternatives>
constexpr bool any_has_parts(const Wrapper<Alternatives...>* /*type*/) {
  return (has_parts<Alternatives>() || ...);
}

template <class Qualified>
constexpr bool has_parts() {
  using T = std::remove_cvref_t<Qualified>;
  if constexpr (Leaf<T> || HasFields<T>) {
    return true;
  } else if constexpr (Iterable<T>) {
    // A path is a range of paths.
    if constexpr (!std::is_same_v<ElementOf<T>, T>) return has_parts<ElementOf<T>>();
  } else if constexpr (TupleLike<T>) {
    return any_has_parts<T>(std::make_index_sequence<std::tuple_size_v<T>>());
  } else if constexpr (Pointer<T>) {
    return has_parts<std::iter_reference_t<T>>();
  } else if constexpr (Variant<T> || Reference<T>) {
    return any_has_parts(static_cast<T*>(nullptr));
  }
  return false;
}

/// What the functions of a model take.
template <class T>
concept AnyModel = has_parts<T>();

/// The leaves of a model, in the order of their declaration. A tied one appears under each path.
class Fields {
 public:
  Fields() = default;
  /// Only functions that were given a model to change may write through the pointers.
  template <class Model>
  explicit Fields(const Model& model) {
    add("", const_cast<Model&>(model));
  }

  /// The same, but it throws if the model holds a parameter that is not among them, or has two
  /// leaves under one name.
  template <class Model>
  static Fields complete(const char* caller, const Model& model) {
    Fields fields = surveyed("", const_cast<Model&>(model));
    fields.require_complete(caller);
    return fields;
  }

  /// With the footprints.
  template <class T>
  static Fields surveyed(const std::string& path, T& part) {
    Fields fields;
    fields.surveys_ = true;
    fields.add(path, part);
    return fields;
  }

  template <class T>
  void add(const std::string& path, T& part) {
    if (surveys_) survey(path, part);
    if constexpr (std::is_same_v<T, Param>) {
      if (part.has_value()) add_leaf({.path = path, .param = &part});
    } else if constexpr (std::is_same_v<T, State>) {
      if (part.has_value()) add_leaf({.path = path, .state = &part});
    } else if constexpr (std::is_same_v<T, Tensor>) {
      if (part.has_value()) add_leaf({.path = path, .tensor = &part});
    } else if constexpr (std::is_same_v<T, ModeSwitch>) {
      add_leaf({.path = path, .mode = &part});
    } else if constexpr (HasFields<T>) {
      const int outer = enter(path, &part, typeid(T), description_of<T>);
      part.ferry_fields(*this, path);
      current_ = outer;
    } else if constexpr (AnyModel<T>) {
      add_contents(path, part);
    }
  }

  /// `names` is the comma-separated list of the parts.
  template <class... Parts>
  void add_named(const std::string& path, [[maybe_unused]] const char* names, Parts&... parts) {
    (add(child_path(path, next_name(names)), parts), ...);
  }

  /// No unnamed parameters are looked for in these.
  template <class... Parts>
  void pass_over(const Parts&... parts) {
    if (surveys_) (add_footprint("", std::addressof(parts), sizeof(Parts), nullptr), ...);
  }

  static std::string child_path(const std::string& path, const std::string& name) {
    return path.empty() ? name : path + "." + name;
  }

  const std::vector<Field>& list() const { return list_; }
  /// For a layer that has more to say of the leaf that it has just added.
  Field& last() { return list_.back(); }
  /// Each layer before its parts. A wrapper gives way to a layer that it lists under its own path.
  const std::vector<Module>& modules() const { return modules_; }
  /// That of the layer at this address, and of this type if there are several; null if none is.
  const std::string* path_of(const void* layer, const std::type_info& type) const;
  /// Each object before those within it.
  const std::vector<Footprint>& footprints() const { return footprints_; }

 private:
  template <class T>
  void survey(const std::string& path, const T& part) {
    // What is trivial to copy holds no Param, and has no vector.
    if constexpr (!std::is_function_v<T> && !std::is_trivially_copyable_v<T>) {
      constexpr bool is_opaque = HasFields<T> || !(AnyModel<T> || Optional<T> || Container<T>);
      add_footprint(path, std::addressof(part), sizeof(T), is_opaque ? &typeid(T) : nullptr);
      if constexpr (requires { part.ferry_fixed(*this); }) part.ferry_fixed(*this);
      // `add` goes into the containers that have parts.
      if constexpr (!AnyModel<T> && Optional<T>) {
        if (part.has_value()) survey(path, *part);
      } else if constexpr (!AnyModel<T> && Container<T>) {
        survey_elements(path, part);
      }
    }
  }

  template <class T>
  void survey_elements([[maybe_unused]] const std::string& path, const T& container) {
    if constexpr (requires { typename T::mapped_type; }) {
      for (const auto& entry : container) survey(path, entry.second);
    } else if constexpr (!std::is_trivially_copyable_v<typename T::value_type>) {
      int count = 0;
      for (const auto& element : container) survey(child_path(path, key_name(count++)), element);
    }
  }

  template <class T>
  void add_contents(const std::string& path, T& holder) {
    [[maybe_unused]] int count = 0;
    if constexpr (Optional<T>) {
      if (holder.has_value()) add(path, *holder);
    } else if constexpr (requires { typename T::mapped_type; }) {
      for (auto& entry : holder) add(child_path(path, key_name(entry.first)), entry.second);
    } else if constexpr (Iterable<T>) {
      for (auto&& element : holder) add(child_path(path, std::to_string(count++)), element);
    } else if constexpr (TupleLike<T>) {
      std::apply(
          [&](auto&... parts) { (add(child_path(path, std::to_string(count++)), parts), ...); },
          holder);
    } else {
      static_assert(!AnyModel<T>, "parts are held by value, and not as const or in a variant");
    }
  }

  static std::string key_name(std::string_view key) { return std::string(key); }
  static std::string key_name(int64_t key) { return std::to_string(key); }
  static std::string next_name(const char*& names);
  void add_leaf(Field field);
  void add_footprint(const std::string& path, const void* start, size_t bytes,
                     const std::type_info* type);
  void require_complete(const char* caller) const;
  /// Makes the layer the current one, and returns the one that was.
  int enter(const std::string& path, const void* layer, const std::type_info& type,
            std::string (*describe)(const void*));

  std::vector<Field> list_;
  std::vector<Module> modules_;
  int current_ = -1;
  bool surveys_ = false;
  std::vector<Footprint> footprints_;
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
Model with_converted_cells(const Model& model, Tensor (*convert)(const Tensor&)) {
  return with_new_cells(model, convert);
}

}  // namespace detail

// These return a model with parameters of its own, even if nothing had to move. Ties are kept.

template <detail::HasFields Model>
[[nodiscard]] Model gpu(const Model& model) {
  return detail::with_converted_cells(model, gpu);
}

template <detail::HasFields Model>
[[nodiscard]] Model cuda(const Model& model) {
  return detail::with_converted_cells(model, cuda);
}

template <detail::HasFields Model>
[[nodiscard]] Model cpu(const Model& model) {
  return detail::with_converted_cells(model, cpu);
}

/// To a given device, leaving the dtypes alone.
template <detail::HasFields Model>
[[nodiscard]] Model to(const Model& model, const Device& device) {
  return detail::with_new_cells(model, device);
}

template <detail::HasFields Model>
[[nodiscard]] Model clone(const Model& model) {
  return detail::with_converted_cells(model, [](const Tensor& value) { return value; });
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
FERRY_EXPORT_END
