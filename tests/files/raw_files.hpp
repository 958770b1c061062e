#pragma once

// Files made byte by byte.

#include <string>

namespace ferry::testing {

/// The bytes of an npy file. `shape` is a Python tuple.
inline std::string npy_file(const std::string& type, const std::string& shape,
                            const std::string& elements, bool fortran_order = false) {
  const std::string header = "{'descr': '" + type +
                             "', 'fortran_order': " + (fortran_order ? "True" : "False") +
                             ", 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY\1") + '\0' + static_cast<char>(header.size()) + '\0' + header +
         elements;
}

}  // namespace ferry::testing
