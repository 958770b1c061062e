#pragma once

#include <vector>

#include "ferry/tensor.hpp"
#include "io/bytes.hpp"

namespace ferry {

/// An element as NumPy describes it.
struct ElementType {
  /// 'b' for booleans, 'i', 'u' or 'f' for numbers, 'S' for bytes of text and 'U' for UTF-32.
  char kind;
  int64_t bytes;
  bool is_big_endian = false;

  bool is_text() const { return kind == 'S' || kind == 'U'; }
  /// Is it text, or a number that a tensor can hold?
  bool is_supported() const;
  /// For anything but bf16.
  static ElementType of(DType dtype);
};

/// An array as it lies in a file, which is converted only where it is read.
struct StoredArray {
  std::string source;  ///< "x.npy" or "data.npz, member x", for messages.
  ElementType type;
  Shape shape;
  bool is_column_major = false;
  Bytes bytes;

  /// Shares the tensor's memory if it can.
  static StoredArray of(const std::string& source, const Tensor& tensor);

  /// What its numbers are read as. Throws if it holds text.
  DType dtype() const;
  /// Shares the bytes if they need no converting.
  Tensor tensor() const;
  /// Those positions along the first axis.
  Tensor rows(const std::vector<int64_t>& indices) const;
  /// The elements of an array of text, as UTF-8, in the order of the file.
  std::vector<std::string> texts() const;
};

}  // namespace ferry
