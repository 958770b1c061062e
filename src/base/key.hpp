#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "ferry/shape.hpp"

namespace ferry::core {

/// Turns a description into bytes that are equal exactly when the descriptions are, for caches.
/// A struct takes part through an overload of `append(Key&, const T&)`.
class Key {
 public:
  Key() { bytes_.reserve(512); }

  template <class... Parts>
  Key& add(const Parts&... parts) {
    (add_one(parts), ...);
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  template <class T>
  void add_one(const T& part) {
    if constexpr (std::is_scalar_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&part), sizeof part);
    } else {
      append(*this, part);
    }
  }
  void add_one(const Shape& shape) {
    bytes_.push_back(static_cast<char>(shape.rank()));
    bytes_.append(reinterpret_cast<const char*>(shape.begin()), shape.rank() * sizeof(int64_t));
  }
  template <class T>
  void add_one(const std::vector<T>& parts) {
    add_one(parts.size());
    for (const T& part : parts) add_one(part);
  }

  std::string bytes_;
};

}  // namespace ferry::core
