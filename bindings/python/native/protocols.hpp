#pragma once

// The two ways in which Python's libraries hand arrays to each other. NumPy's own is needed because
// before version 2.1 its DLPack refuses arrays that are read-only, and gives only such.

#include <Python.h>

#include <cstdint>

#include "base/dlpack.hpp"

namespace ferry::python {

/// A consumer that takes the tensor over gives the capsule another name.
template <class Managed>
inline constexpr const char* capsule_name = "dltensor";
template <>
inline constexpr const char* capsule_name<DLManagedTensorVersioned> = "dltensor_versioned";

/// NumPy's PyArrayInterface, which `__array_struct__` gives in a capsule without a name.
struct ArrayInterface {
  static constexpr int aligned = 0x100, not_swapped = 0x200, writeable = 0x400;

  int two = 2;
  int rank = 0;
  char kind = 0;
  int item_bytes = 0;
  int flags = 0;
  int64_t* shape = nullptr;
  int64_t* byte_strides = nullptr;  ///< Null if it is row-major.
  void* data = nullptr;
  PyObject* description = nullptr;
};
static_assert(sizeof(Py_intptr_t) == sizeof(int64_t));

struct NumberKind {
  char numpy;
  uint8_t dlpack;
};

/// DLPack 0.6 has no name for the booleans' code.
inline constexpr NumberKind number_kinds[] = {
    {'f', kDLFloat}, {'i', kDLInt}, {'u', kDLUInt}, {'b', 6}};

}  // namespace ferry::python
