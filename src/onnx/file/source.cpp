#include "onnx/file/source.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "base/format.hpp"
#include "io/companion_file.hpp"
#include "onnx/file/wire.hpp"
#include "platform/mapping.hpp"
#include "tensor/host.hpp"

namespace ferry::onnx {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const TensorProto& proto, const std::string& fault) {
  throw Malformed(fmt::format("the tensor \"{}\" {}", proto.name, fault));
}

void check_amount(const TensorProto& proto, DType dtype, const Shape& shape, int64_t needed,
                  int64_t given, const char* unit) {
  if (needed == given) return;
  refuse(proto,
         fmt::format("is {} {}, which needs {} {}, but has {}", dtype, shape, needed, unit, given));
}

Tensor from_varints(const TensorProto& proto, DType dtype, const Shape& shape) {
  if (dtype == DType::f32 || dtype == DType::f64) refuse(proto, "holds integers in place of reals");
  int64_t count = 0;
  for (const std::string_view piece : proto.varints) {
    count += std::ranges::count_if(piece, [](char byte) { return (byte & 0x80) == 0; });
  }
  check_amount(proto, dtype, shape, shape.elements(), count, "values");
  return host_tensor(dtype, shape, [&](std::span<std::byte> bytes) {
    std::byte* next = bytes.data();
    for (std::string_view piece : proto.varints) {
      for (; !piece.empty(); next += size_of(dtype)) {
        // The file may have changed since they were counted.
        if (next == bytes.data() + bytes.size()) refuse(proto, "holds a damaged number");
        try {
          const uint64_t bits = take_varint(piece);
          std::memcpy(next, &bits, size_of(dtype));
        } catch (const Malformed&) {
          refuse(proto, "holds a damaged number");
        }
      }
    }
  });
}

int64_t number_in(const TensorProto& proto, std::string_view text, int64_t otherwise) {
  if (text.empty()) return otherwise;
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) {
    refuse(proto, fmt::format("has \"{}\" for the offset or length of its external data", text));
  }
  return value;
}

std::string external_path(const TensorProto& proto, const fs::path& model) {
  const fs::path location = proto.location;
  if (location.empty() || proto.location.find('\0') != std::string_view::npos) {
    refuse(proto, "has external data, but no file's name");
  }
  if (const auto file = companion_file(model, proto.location)) return *file;
  refuse(proto, fmt::format("has its data in \"{}\", which is not a path within the model's folder",
                            proto.location));
}

}  // namespace

Shape shape_of(const TensorProto& proto) {
  try {
    const Shape shape = proto.sizes;
    shape.elements();
    return shape;
  } catch (const ShapeError& error) {
    const std::string_view reason = error.what();
    refuse(proto, fmt::format("has impossible sizes. {}", reason.substr(0, reason.size() - 1)));
  }
}

Source::Source(const std::string& path) : file_(std::in_place, path), bytes_(map_file(*file_)) {}

Source::Source(std::span<const std::byte> bytes)
    : bytes_{.view = {reinterpret_cast<const char*>(bytes.data()), bytes.size()}} {}

Tensor Source::tensor(const TensorProto& proto) const {
  const std::optional<DType> dtype = dtype_for(proto.type);
  if (!dtype) refuse(proto, "has the unsupported type " + type_name(proto.type));
  const Shape shape = shape_of(proto);
  // Decoding touched the file between the weights, and the system may have mapped megabytes around
  // each place. Those pages are handed back before the weights take their room.
  if (file_ && shape.elements() >= 1 << 16) core::drop_mapped_pages(bytes_.view);
  // Kernels rely on a boolean being 0 or 1.
  const DType stored = dtype == DType::boolean ? DType::u8 : *dtype;
  if (proto.is_external) return from_external_file(proto, stored, shape).to(*dtype);
  if (proto.varints.empty()) return from_bytes(proto, stored, shape).to(*dtype);
  return from_varints(proto, stored, shape).to(*dtype);
}

Tensor Source::from_bytes(const TensorProto& proto, DType dtype, const Shape& shape) const {
  int64_t given = 0;
  for (const std::string_view piece : proto.bytes) given += std::ssize(piece);
  check_amount(proto, dtype, shape, shape.elements() * size_of(dtype), given, "bytes");
  return host_tensor(dtype, shape, [&](std::span<std::byte> bytes) {
    constexpr size_t page = 4096;
    for (const std::string_view piece : proto.bytes) {
      if (file_ && piece.size() > page) {
        file_->read(piece.data() - bytes_.view.data(), bytes.first(piece.size()));
      } else {
        std::ranges::copy(std::as_bytes(std::span(piece)), bytes.begin());
      }
      bytes = bytes.subspan(piece.size());
    }
  });
}

Tensor Source::from_external_file(const TensorProto& proto, DType dtype, const Shape& shape) const {
  if (!file_) refuse(proto, "has external data, so the model must be loaded by its path");
  const core::InputFile file(external_path(proto, file_->path()));
  const int64_t needed = shape.elements() * size_of(dtype);
  const int64_t offset = number_in(proto, proto.offset, 0);
  check_amount(proto, dtype, shape, needed, number_in(proto, proto.length, needed), "bytes");
  if (needed > file.size() - offset) {
    refuse(proto, fmt::format("needs {} bytes from byte {} of {}, which has only {}", needed,
                              offset, file.path(), file.size()));
  }
  const core::FileVersion& version = external_files_.try_emplace(file.path(), file).first->second;
  return host_tensor(dtype, shape, [&](std::span<std::byte> bytes) {
    file.read(offset, bytes);
    version.check(file);
  });
}

}  // namespace ferry::onnx
