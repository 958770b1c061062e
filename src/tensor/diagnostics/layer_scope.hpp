#pragma once

#include <optional>
#include <string>
#include <utility>

#include "ferry/model.hpp"

namespace ferry {

/// Says which layer this thread is in, for errors and profiles. It costs next to nothing until it
/// is asked. A layer's path is found by its address, in the outermost model that the thread is in.
class LayerScope {
 public:
  /// In a layer.
  template <detail::HasFields Layer>
  explicit LayerScope(const Layer& layer) : LayerScope(layer, nullptr, 0) {}
  /// In one of the parts of a container, which has `name(index)`.
  template <class Container>
  LayerScope(const Container& container, int64_t index)
      : LayerScope(container, name_of<Container>, index) {}
  /// In a function of a model.
  explicit LayerScope(const detail::Fields& model);
  /// In something else, or in what `label` once gave.
  explicit LayerScope(const std::string* label);
  LayerScope(const LayerScope&) = delete;
  LayerScope& operator=(const LayerScope&) = delete;
  ~LayerScope() { innermost = outer_; }

  /// "encoder.2.linear1", as in `state`. Empty in the outermost layer, and outside any.
  static std::string path();
  /// The path, or failing that the description.
  static std::string label();
  /// A message with the path, unless it has one or the path would say nothing new.
  static std::string with_path(const std::string& message);

  /// While one lives, a gradient remembers the layer that each of its operations belongs to.
  class Wanted {
   public:
    Wanted() { ++wanted; }
    Wanted(const Wanted&) = delete;
    Wanted& operator=(const Wanted&) = delete;
    ~Wanted() { --wanted; }
  };
  static bool is_wanted() { return wanted > 0; }

 private:
  using Namer = std::string (*)(const void*, int64_t);

  template <class Layer>
  LayerScope(const Layer& layer, Namer name, int64_t index)
      : layer_(&layer),
        type_(&typeid(Layer)),
        fields_of_([](const void* own) { return detail::Fields(*static_cast<const Layer*>(own)); }),
        describe_(detail::description_of<Layer>),
        name_(name),
        index_(index) {}

  template <class Container>
  static std::string name_of(const void* container, int64_t index) {
    return static_cast<const Container*>(container)->name(index);
  }

  const std::string& own_path() const;
  const detail::Fields* fields() const;

  static inline thread_local const LayerScope* innermost = nullptr;
  static inline thread_local int wanted = 0;

  const LayerScope* outer_ = std::exchange(innermost, this);
  const void* layer_ = nullptr;
  const std::type_info* type_ = nullptr;
  detail::Fields (*fields_of_)(const void*) = nullptr;
  std::string (*describe_)(const void*) = nullptr;
  Namer name_ = nullptr;
  int64_t index_ = 0;
  const detail::Fields* model_ = nullptr;
  const std::string* label_ = nullptr;

  struct Found {
    std::optional<std::string> path;
    std::string prefix;  ///< The path of the layer itself, where `path` is that of its part.
    std::optional<detail::Fields> fields;
  };
  mutable std::unique_ptr<Found> found_;
};

}  // namespace ferry
