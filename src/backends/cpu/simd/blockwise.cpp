#include "backends/cpu/simd/blockwise.hpp"

#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/blockwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int most_rows = has_32_registers ? 6 : 2;
constexpr int64_t pitch = BlockFormat::panel_width;
constexpr hn::ScalableTag<float> reals;
constexpr hn::ScalableTag<int32_t> integers;
constexpr int64_t lanes = hn::MaxLanes(reals);

/// Byte `i` of a word of weights holds `fields` neighbours. One shift brings out the same field of
/// all four bytes, so their activations go together.
template <int fields>
HWY_INLINE void order_by_field(int8_t* to, const int8_t* from, int64_t count) {
  for (int64_t first = 0; first < count; first += 4 * fields) {
#pragma GCC unroll 16
    for (int i = 0; i < 4 * fields; ++i) to[first + i] = from[first + i % 4 * fields + i / 4];
  }
}

void quantise(const BlockFormat& format, std::byte* to, const float* x) {
  constexpr hn::Rebind<int8_t, decltype(integers)> bytes;
  constexpr int64_t part = 16;
  const int64_t size = format.block_size;
  for (int64_t block = 0; block < format.blocks; ++block, x += size) {
    // By their bits, so that a NaN is the largest.
    int32_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < size; ++i)
      largest = std::max(largest, std::bit_cast<int32_t>(x[i]) & INT32_MAX);
    const float scale = std::bit_cast<float>(largest) / 127;
    const bool is_usable = scale >= 0x1p-126F && std::isfinite(scale);
    auto* codes = reinterpret_cast<int8_t*>(to + 2 * sizeof(float));
    auto total = hn::Zero(reals);
    for (int64_t first = 0; first < size; first += part) {
      int8_t plain[part] = {};
      for (int64_t i = 0; is_usable && i < part; i += lanes) {
        const auto code =
            hn::Round(hn::Mul(hn::LoadU(reals, x + first + i), hn::Set(reals, 1 / scale)));
        hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(integers, code)), bytes, plain + i);
        total = hn::Add(total, code);
      }
      if (format.bits == 8) order_by_field<1>(codes + first, plain, part);
      if (format.bits == 4) order_by_field<2>(codes + first, plain, part);
      if (format.bits == 2) order_by_field<4>(codes + first, plain, part);
    }
    const float header[] = {scale, hn::GetLane(hn::SumOfLanes(reals, total))};
    std::memcpy(to, header, sizeof header);
    to += format.input_block_bytes();
  }
}

void copy_row(const BlockFormat& format, std::byte* to, const float* x) {
  std::memcpy(to, x, format.row_bytes());
}

/// One block of some rows, and of some vectors of columns.
struct Block {
  const BlockFormat& format;
  const std::byte* left;
  int64_t row_bytes;
  const float *words, *scale_row;

  HWY_INLINE VectorOf<float> scales(int i) const { return hn::LoadU(reals, scale_row + i * lanes); }
  HWY_INLINE VectorOf<float> zeros(int i) const {
    return format.has_zeros ? hn::LoadU(reals, scale_row + format.blocks * pitch + i * lanes)
                            : hn::Set(reals, static_cast<float>(1 << (format.bits - 1)));
  }
  HWY_INLINE VectorOf<int32_t> codes(int64_t word, int i) const {
    return hn::LoadU(integers, reinterpret_cast<const int32_t*>(words + word * pitch) + i * lanes);
  }
};

template <class Dot>
struct ByBytes {
  template <int rows, int vectors>
  static HWY_INLINE void add(VectorOf<float> (&sums)[rows][vectors], const Block& block) {
    const int bits = static_cast<int>(block.format.bits);
    const auto field = hn::Set(integers, static_cast<int32_t>(0x01010101U * ((1U << bits) - 1)));
    VectorOf<int32_t> dots[rows][vectors];
#pragma GCC unroll 12
    for (int i = 0; i < rows * vectors; ++i) dots[i / vectors][i % vectors] = hn::Zero(integers);
    const std::byte* x = block.left + 2 * sizeof(float);
    for (int64_t word = 0, words = block.format.words(); word < words; ++word) {
      for (int shift = 0; shift < 8; shift += bits, x += sizeof(int32_t)) {
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i) {
          const auto weights = hn::And(hn::ShiftRightSame(block.codes(word, i), shift), field);
#pragma GCC unroll 6
          for (int row = 0; row < rows; ++row) {
            dots[row][i] =
                Dot::add(dots[row][i], weights, broadcast_word<int32_t>(x + row * block.row_bytes));
          }
        }
      }
    }
#pragma GCC unroll 12
    for (int at = 0; at < rows * vectors; ++at) {
      const int row = at / vectors, i = at % vectors;
      const std::byte* header = block.left + row * block.row_bytes;
      const auto centred =
          hn::NegMulAdd(block.zeros(i), broadcast_word<float>(header + sizeof(float)),
                        hn::ConvertTo(reals, dots[row][i]));
      sums[row][i] = hn::MulAdd(hn::Mul(centred, block.scales(i)), broadcast_word<float>(header),
                                sums[row][i]);
    }
  }
};

template <int bits>
struct ByReals {
  /// A field at the top of the fraction of 2^bits makes that number plus its own.
  static HWY_INLINE VectorOf<float> raised(VectorOf<int32_t> word, int field) {
    constexpr int place = 23 - bits;
    const int left = place - field * bits;
    const auto moved = left >= 0 ? hn::ShiftLeftSame(word, left) : hn::ShiftRightSame(word, -left);
    return hn::BitCast(reals, hn::OrAnd(hn::BitCast(integers, hn::Set(reals, 1 << bits)), moved,
                                        hn::Set(integers, ((1 << bits) - 1) << place)));
  }

  template <int rows, int vectors>
  static HWY_INLINE void add(VectorOf<float> (&sums)[rows][vectors], const Block& block) {
    VectorOf<float> dots[rows][vectors], zeros[vectors];
#pragma GCC unroll 12
    for (int i = 0; i < rows * vectors; ++i) dots[i / vectors][i % vectors] = hn::Zero(reals);
#pragma GCC unroll 4
    for (int i = 0; i < vectors; ++i) zeros[i] = hn::Add(block.zeros(i), hn::Set(reals, 1 << bits));
    const std::byte* x = block.left;
    for (int64_t word = 0, words = block.format.words(); word < words; ++word) {
#pragma GCC unroll 16
      for (int field = 0; field < 32 / bits; ++field, x += sizeof(float)) {
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i) {
          const auto weights = hn::Sub(raised(block.codes(word, i), field), zeros[i]);
#pragma GCC unroll 6
          for (int row = 0; row < rows; ++row) {
            dots[row][i] =
                hn::MulAdd(weights, broadcast_word<float>(x + row * block.row_bytes), dots[row][i]);
          }
        }
      }
    }
#pragma GCC unroll 12
    for (int at = 0; at < rows * vectors; ++at) {
      const int row = at / vectors, i = at % vectors;
      sums[row][i] = hn::MulAdd(dots[row][i], block.scales(i), sums[row][i]);
    }
  }
};

template <class Method, int rows, int vectors>
HWY_NOINLINE void multiply_tile(const BlockFormat& format, const std::byte* left,
                                const float* panel, Sums to, int64_t columns) {
  VectorOf<float> sums[rows][vectors];
#pragma GCC unroll 12
  for (int i = 0; i < rows * vectors; ++i) sums[i / vectors][i % vectors] = hn::Zero(reals);
  Block block = {format, left, format.row_bytes(), panel,
                 panel + format.blocks * format.words() * pitch};
  for (int64_t done = 0; done < format.blocks; ++done) {
    Method::add(sums, block);
    block.left += format.input_block_bytes();
    block.words += format.words() * pitch;
    block.scale_row += pitch;
  }
#pragma GCC unroll 12
  for (int i = 0; i < rows * vectors; ++i) {
    if (i % vectors * lanes >= columns) continue;
    hn::StoreU(sums[i / vectors][i % vectors], reals,
               static_cast<float*>(to.data) + i / vectors * to.pitch + i % vectors * lanes);
  }
}

template <class Method, int rows = most_rows>
void multiply(const BlockFormat& format, const std::byte* left, const std::byte* panel, Sums to,
              int64_t count, int64_t columns) {
  // A lone row needs more sums at once, to hide their latency.
  constexpr int vectors = rows == 1 ? 4 : 2;
  constexpr int64_t width = vectors * lanes;
  auto* line = static_cast<float*>(to.data);
  for (; count >= rows; count -= rows, left += rows * format.row_bytes(), line += rows * to.pitch) {
    // From the last, whose spare lanes may land on the start of the next row.
    for (int64_t column = (columns - 1) / width * width; column >= 0; column -= width) {
      multiply_tile<Method, rows, vectors>(format, left,
                                           reinterpret_cast<const float*>(panel) + column,
                                           {line + column, to.pitch}, columns - column);
    }
  }
  if constexpr (rows > 1) {
    if (count > 0)
      multiply<Method, rows / 2>(format, left, panel, {line, to.pitch}, count, columns);
  }
}

void make_planar(const BlockFormat& format, std::byte* to, const std::byte* row) {
  std::memset(to, 0, format.planar_bytes());
  const int64_t fields = 8 / format.bits, plane = format.plane_words();
  auto* words = reinterpret_cast<int32_t*>(to);
  for (int64_t block = 0, word = 0; block < format.blocks; ++block) {
    std::memcpy(words + (1 + fields) * plane + block, row, sizeof(float));
    float total = 0;
    std::memcpy(&total, row + sizeof(float), sizeof total);
    words[word] = -(1 << (format.bits - 1)) * static_cast<int32_t>(total);
    row += 2 * sizeof(float);
    for (const int64_t end = word + format.words(); word < end; ++word) {
      for (int64_t field = 1; field <= fields; ++field, row += sizeof(int32_t))
        std::memcpy(words + field * plane + word, row, sizeof(int32_t));
    }
  }
}

template <class Dot, int bits>
void dots(const BlockFormat& format, const std::byte* planar, const std::byte* codes,
          const float* scales, float* to, int64_t columns) {
  const int64_t plane = format.plane_words(), words = format.blocks * format.words();
  const int shift = std::countr_zero(static_cast<uint64_t>(format.words()));
  const auto* x = reinterpret_cast<const int32_t*>(planar);
  const auto* x_scales = reinterpret_cast<const float*>(x + (1 + 8 / bits) * plane);
  const auto field = hn::Set(integers, static_cast<int32_t>(0x01010101U * ((1U << bits) - 1)));
  const auto lane_numbers = hn::Iota(integers, 0);
  const auto* own = reinterpret_cast<const int32_t*>(codes);
  for (int64_t column = 0; column < columns; ++column, own += words, scales += format.blocks) {
    auto sum = hn::Zero(reals);
    for (int64_t block = 0, word = 0; block < format.blocks; block += lanes) {
      const auto both = hn::IfThenElseZero(
          hn::FirstN(reals, std::min(lanes, format.blocks - block)),
          hn::Mul(hn::LoadU(reals, scales + block), hn::LoadU(reals, x_scales + block)));
      auto places = lane_numbers;
      for (const int64_t end = std::min(words, (block + lanes) << shift); word < end;
           word += lanes) {
        __builtin_prefetch(own + word + 1024);
        // Past a column's end the activations are 0, and only the last has nothing to read there.
        int32_t last[lanes];
        const bool is_short = word + lanes > words * (columns - column);
        if (HWY_UNLIKELY(is_short))
          std::fill(std::copy(own + word, own + words, last), last + lanes, 0);
        const auto packed = hn::LoadU(integers, is_short ? last : own + word);
        auto dot = hn::LoadU(integers, x + word);
#pragma GCC unroll 4
        for (int i = 0; i < 8 / bits; ++i) {
          dot = Dot::add(dot,
                         bits == 8 ? packed : hn::And(hn::ShiftRightSame(packed, i * bits), field),
                         hn::LoadU(integers, x + (1 + i) * plane + word));
        }
        const auto own_scales = hn::TableLookupLanes(
            both, hn::IndicesFromVec(reals, hn::ShiftRightSame(places, shift)));
        sum = hn::MulAdd(hn::ConvertTo(reals, dot), own_scales, sum);
        places = hn::Add(places, hn::Set(integers, lanes));
      }
    }
    to[column] = hn::GetLane(hn::SumOfLanes(reals, sum));
  }
}

BlockwiseLoops find_blockwise(const BlockFormat& format) {
  if (format.rounds) {
    return with_byte_dot([&]<class Dot>(Dot) {
      return BlockwiseLoops{quantise, multiply<ByBytes<Dot>>, make_planar,
                            format.bits == 8   ? dots<Dot, 8>
                            : format.bits == 4 ? dots<Dot, 4>
                                               : dots<Dot, 2>};
    });
  }
  if (format.bits == 2) return {copy_row, multiply<ByReals<2>>};
  return {copy_row, format.bits == 4 ? multiply<ByReals<4>> : multiply<ByReals<8>>};
}

}  // namespace
}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::core::cpu::simd {

HWY_EXPORT(find_blockwise);

BlockwiseLoops blockwise_loops(const BlockFormat& format) {
  return HWY_DYNAMIC_DISPATCH(find_blockwise)(format);
}

}  // namespace ferry::core::cpu::simd
#endif
