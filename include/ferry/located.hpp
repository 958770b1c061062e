#pragma once

#include <typeinfo>

#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry::detail {

void note_location(const void* object, const std::type_info& type);
void forget_location(const void* object) noexcept;

/// A base for objects that can be found by where they lie. C++ cannot list a struct's fields, so
/// that is how the parameters that a layer holds and does not name are noticed.
template <class Derived>
class Located {
 protected:
  Located() { note_location(this, typeid(Located)); }
  Located(const Located& /*other*/) : Located() {}
  Located& operator=(const Located&) = default;
  ~Located() { forget_location(this); }
};

}  // namespace ferry::detail
FERRY_EXPORT_END
