#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "io/bytes.hpp"
#include "onnx/file/proto.hpp"
#include "platform/files.hpp"
#include "platform/mapping.hpp"

namespace ferry::onnx {

/// Throws Malformed if its sizes are impossible.
Shape shape_of(const TensorProto& proto);

/// The bytes of a model, and the way to its tensors.
class Source {
 public:
  /// The file is mapped, and weights are read past the mapping, so they are in memory only once.
  explicit Source(const std::string& path);
  explicit Source(std::span<const std::byte> bytes);

  /// For messages.
  std::string name() const { return file_ ? file_->path() : "the model in memory"; }
  std::string_view bytes() const { return bytes_.view; }
  /// For when all is read. Throws a FileError if the file changed meanwhile.
  void check() const { bytes_.check(); }

  /// Checks the sizes against the data before it allocates. Throws Malformed.
  Tensor tensor(const TensorProto& proto) const;

 private:
  Tensor from_bytes(const TensorProto& proto, DType dtype, const Shape& shape) const;
  Tensor from_external_file(const TensorProto& proto, DType dtype, const Shape& shape) const;

  std::optional<core::InputFile> file_;
  Bytes bytes_;
  mutable std::map<std::string, core::FileVersion> external_files_;
};

}  // namespace ferry::onnx
