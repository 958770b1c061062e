#include "onnx/file/wire.hpp"

#include "base/format.hpp"
#include "io/bytes.hpp"
#include "onnx/file/proto.hpp"

namespace ferry::onnx {
namespace {

Malformed damaged(std::string_view sign) {
  return Malformed(fmt::format("it is damaged or is not in ONNX's format ({})", sign));
}

std::string_view take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) {
    throw Malformed("a field runs past the end, so it is cut short or is not in ONNX's format");
  }
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

std::string_view take_value(std::string_view& bytes, WireType type) {
  switch (type) {
    case WireType::varint: {
      const char* start = bytes.data();
      take_varint(bytes);
      return {start, bytes.data()};
    }
    case WireType::fixed64: return take(bytes, 8);
    case WireType::delimited: return take(bytes, take_varint(bytes));
    case WireType::fixed32: return take(bytes, 4);
  }
  throw damaged(fmt::format("a field has the wire type {}", static_cast<int>(type)));
}

}  // namespace

// Each byte has seven bits of the number, the lowest first, and one that says whether more follow.
uint64_t take_varint(std::string_view& bytes) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint64_t byte = number_at<uint8_t>(take(bytes, 1), 0);
    number |= (byte & 0x7f) << shift;
    if (byte < 0x80) return number;
  }
  throw damaged("a number has more than 10 bytes");
}

bool FieldReader::next() {
  if (rest_.empty()) return false;
  const uint64_t key = take_varint(rest_), field = key >> 3;
  if (field == 0 || key > UINT32_MAX)
    throw damaged(fmt::format("a field has the number {}", field));
  key_ = key;
  bytes_ = take_value(rest_, static_cast<WireType>(key & 7));
  return true;
}

int64_t FieldReader::integer() const {
  std::string_view rest = bytes_;
  return static_cast<int64_t>(take_varint(rest));
}

void FieldReader::append_to(std::vector<int64_t>& integers) const {
  for (std::string_view rest = bytes_; !rest.empty();) {
    integers.push_back(static_cast<int64_t>(take_varint(rest)));
  }
}

void FieldReader::append_to(std::vector<double>& reals) const {
  if (bytes_.size() % sizeof(float) != 0) {
    throw damaged(fmt::format("a list of floats has {} bytes", bytes_.size()));
  }
  for (size_t offset = 0; offset < bytes_.size(); offset += sizeof(float)) {
    reals.push_back(number_at<float>(bytes_, offset));
  }
}

}  // namespace ferry::onnx
