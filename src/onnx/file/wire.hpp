#pragma once

// Protocol Buffers' encoding. A message is a run of fields, each a key and a value. The key holds
// the field's number, and a wire type that says how long the value is.
// Everything here throws Malformed.

#include <cstdint>
#include <string_view>
#include <vector>

namespace ferry::onnx {

enum class WireType { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

constexpr uint32_t key_of(uint32_t field, WireType type) {
  return field << 3 | static_cast<uint32_t>(type);
}
constexpr uint32_t varint(uint32_t field) { return key_of(field, WireType::varint); }
constexpr uint32_t fixed64(uint32_t field) { return key_of(field, WireType::fixed64); }
constexpr uint32_t delimited(uint32_t field) { return key_of(field, WireType::delimited); }
constexpr uint32_t fixed32(uint32_t field) { return key_of(field, WireType::fixed32); }

/// Takes the first varint off the bytes.
uint64_t take_varint(std::string_view& bytes);

/// The fields of a message, one at a time.
class FieldReader {
 public:
  explicit FieldReader(std::string_view message) : rest_(message) {}

  /// False at the end.
  bool next();
  uint32_t key() const { return key_; }
  /// The value as it is encoded, without any length before it. So one element of a repeated field
  /// looks the same as a packed list of one.
  std::string_view bytes() const { return bytes_; }

  int64_t integer() const;
  void append_to(std::vector<int64_t>& integers) const;
  /// The elements are floats.
  void append_to(std::vector<double>& reals) const;

 private:
  std::string_view rest_, bytes_;
  uint32_t key_ = 0;
};

}  // namespace ferry::onnx
