#pragma once

#include <memory>

#include "ir/primitive.hpp"

namespace ferry::core {

/// A primitive, or none. One is larger than all the rest of a node, and a network repeats a few of
/// them many times, so equal ones mostly share their memory.
class SharedPrimitive {
 public:
  SharedPrimitive() = default;
  SharedPrimitive(const Primitive& primitive);

  explicit operator bool() const { return held_ != nullptr; }
  const Primitive& operator*() const { return *held_; }
  const Primitive* operator->() const { return held_.get(); }
  bool operator==(const SharedPrimitive& other) const {
    return held_ == other.held_ || (held_ && other.held_ && *held_ == *other.held_);
  }

 private:
  std::shared_ptr<const Primitive> held_;
};

}  // namespace ferry::core
