#include "backends/gpu/codegen/elements.hpp"

#include <algorithm>

#include "base/lists.hpp"
#include "ir/expr.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int widest_access = 16;

int64_t mask_of(DType dtype) { return (int64_t{1} << (8 * size_of(dtype))) - 1; }

/// An element narrower than a word, from the low bits of an i32, whatever the others are.
Value from_bits(Value bits, DType dtype) {
  switch (dtype) {
    case DType::f16: return from_f16_bits(bits);
    case DType::bf16: return bit_cast(bits << 16, Type::f32);
    case DType::f64:
    case DType::f32:
    case DType::i64:
    case DType::i32:
    case DType::i16:
    case DType::i8:
    case DType::u8:
    case DType::boolean: break;
  }
  const int64_t sign = is_unsigned(dtype) ? 0 : (mask_of(dtype) + 1) / 2;
  return ((bits & mask_of(dtype)) ^ sign) - sign;
}

Value to_bits(Value x, DType dtype) {
  switch (dtype) {
    case DType::f16: return to_f16_bits(x);
    case DType::bf16: return to_bf16_bits(x);
    case DType::f64:
    case DType::f32:
    case DType::i64:
    case DType::i32:
    case DType::i16:
    case DType::i8:
    case DType::u8:
    case DType::boolean: break;
  }
  return x & mask_of(dtype);
}

Place advanced(const Region& region, Value position, DType dtype, int bytes) {
  return {{region.buffer, region.start + bytes}, position, size_of(dtype)};
}

}  // namespace

Type type_for(DType dtype) {
  constexpr Type types[2][2] = {{Type::i32, Type::i64}, {Type::f32, Type::f64}};
  return types[is_floating(dtype)][size_of(dtype) == 8];
}

Values load_words(const Region& region, Value position, DType dtype, int count, Value guard) {
  const int bytes = count * size_of(dtype);
  const bool is_narrow = size_of(dtype) < 4;
  const Type word = is_narrow ? Type::i32 : type_for(dtype);
  Values words;
  for (int done = 0; done < bytes; done += widest_access) {
    const Place place = advanced(region, position, dtype, done);
    const Values part =
        bytes < 4 ? Values{load_narrow(place, bytes, guard)}
                  : load(place, word, std::min(bytes, widest_access) / size_of(word), guard);
    extend(words, part);
  }
  return words;
}

Values load_elements(const Region& region, Value position, DType dtype, int count, Value guard) {
  return unpacked(load_words(region, position, dtype, count, guard), dtype, count);
}

Values unpacked(const Values& words, DType dtype, int count) {
  if (size_of(dtype) >= 4) return words;
  Values values;
  for (int byte = 0; byte < count * size_of(dtype); byte += size_of(dtype)) {
    const Value& word = words[byte / 4];
    // The upper bf16 of a word is in its place already.
    const bool is_in_place = dtype == DType::bf16 && byte % 4 == 2;
    values.push_back(is_in_place ? bit_cast(word & ~0xffff, Type::f32)
                                 : from_bits(word >> (8 * (byte % 4)), dtype));
  }
  return values;
}

Values packed(const Values& values, DType dtype) {
  Values words;
  const size_t together = is_f16_or_bf16(dtype) && values.size() > 1 ? 2 : 1;
  const auto pair = dtype == DType::bf16 ? to_bf16_bits : to_f16_bits;
  for (size_t i = 0; i < values.size(); i += together) {
    const size_t byte = i * size_of(dtype);
    const Value bits = together == 2 ? pair(values[i], values[i + 1]) : to_bits(values[i], dtype);
    if (byte % 4 == 0) words.emplace_back(0);
    words.back() = words.back() | (bits << (8 * (byte % 4)));
  }
  return words;
}

void store_words(const Region& region, Value position, DType dtype, const Values& words,
                 Value guard) {
  const int word_bytes = size_of(words[0].type),
            bytes = word_bytes * static_cast<int>(words.size());
  for (int done = 0; done < bytes; done += widest_access) {
    const auto first = words.begin() + done / word_bytes;
    store(advanced(region, position, dtype, done),
          Values(first, first + std::min(bytes, widest_access) / word_bytes), guard);
  }
}

void store_elements(const Region& region, Value position, DType dtype, const Values& values,
                    Value guard) {
  const int bytes = static_cast<int>(values.size()) * size_of(dtype);
  const Values words = size_of(dtype) < 4 ? packed(values, dtype) : values;
  if (bytes < 4) return store_narrow(advanced(region, position, dtype, 0), bytes, words[0], guard);
  store_words(region, position, dtype, words, guard);
}

Value cast(Value x, DType to) {
  if (to == DType::boolean) return convert(x != 0, Type::i32);
  Value wide = convert(x, type_for(to));
  if (to == DType::bf16) return bit_cast(to_bf16_bits(0.0, wide), Type::f32);
  if (!is_floating(to)) wide = select(is_nan(x), 0, wide);
  return size_of(to) < 4 ? from_bits(to_bits(wide, to), to) : wide;
}

}  // namespace ferry::core::gpu
