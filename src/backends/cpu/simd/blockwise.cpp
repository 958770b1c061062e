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

constexpr int most_rows = has_32_registers ? 6 : 2, vectors = 2;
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

void quantise(const BlockFormat& format, std::byte* to, float* x) {
  constexpr hn::Rebind<int8_t, decltype(integers)> bytes;
  constexpr int64_t part = 16;
  const int64_t size = format.block_size;
  for (int64_t block = 0; block < format.blocks; ++block, x += size) {
    // By their bits, so that a NaN is the largest.
    int32_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < size; ++i)
      largest = std::max(largest, std::bit_cast<int32_t>(x[i]) & INT32_MAX);
    float scale = std::bit_cast<float>(largest) / 127;
    for (int64_t digit = 0; digit < format.digits; ++digit, scale /= 254) {
      const bool is_usable = scale >= 0x1p-126F && std::isfinite(scale);
      auto* codes = reinterpret_cast<int8_t*>(to + 2 * sizeof(float));
      auto total = hn::Zero(reals);
      for (int64_t first = 0; first < size; first += part) {
        int8_t plain[part] = {};
        for (int64_t i = 0; is_usable && i < part; i += lanes) {
          const auto rest = hn::LoadU(reals, x + first + i);
          const auto code = hn::Clamp(hn::Round(hn::Mul(rest, hn::Set(reals, 1 / scale))),
                                      hn::Set(reals, -127), hn::Set(reals, 127));
          hn::StoreU(hn::NegMulAdd(code, hn::Set(reals, scale), rest), reals, x + first + i);
          hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(integers, code)), bytes, plain + i);
          total = hn::Add(total, code);
        }
        if (format.bits == 8) order_by_field<1>(codes + first, plain, part);
        if (format.bits == 4) order_by_field<2>(codes + first, plain, part);
        if (format.bits == 2) order_by_field<4>(codes + first, plain, part);
      }
      const float header[] = {scale, hn::GetLane(hn::SumOfLanes(reals, total))};
      std::memcpy(to, header, sizeof header);
      to += format.digit_bytes();
    }
  }
}

template <class Dot, int rows>
HWY_NOINLINE void multiply_tile(const BlockFormat& format, const std::byte* left,
                                const float* panel, Sums to, int64_t columns) {
  constexpr int64_t pitch = BlockFormat::panel_width;
  const int64_t row_bytes = format.row_bytes(), words = format.words();
  const int bits = static_cast<int>(format.bits);
  const auto field = hn::Set(integers, static_cast<int32_t>(0x01010101U * ((1U << bits) - 1)));
  VectorOf<float> sums[rows][vectors];
#pragma GCC unroll 12
  for (int i = 0; i < rows * vectors; ++i) sums[i / vectors][i % vectors] = hn::Zero(reals);
  for (int64_t block = 0; block < format.blocks; ++block) {
    const auto* codes = reinterpret_cast<const int32_t*>(panel + (1 + format.has_zeros) * pitch);
    for (int64_t digit = 0; digit < format.digits; ++digit, left += format.digit_bytes()) {
      VectorOf<int32_t> dots[rows][vectors];
#pragma GCC unroll 12
      for (int i = 0; i < rows * vectors; ++i) dots[i / vectors][i % vectors] = hn::Zero(integers);
      const std::byte* x = left + 2 * sizeof(float);
      for (int64_t word = 0; word < words; ++word) {
        for (int shift = 0; shift < 8; shift += bits, x += sizeof(int32_t)) {
          VectorOf<int32_t> weights[vectors];
#pragma GCC unroll 2
          for (int i = 0; i < vectors; ++i) {
            const auto packed = hn::LoadU(integers, codes + word * pitch + i * lanes);
            weights[i] = hn::And(hn::ShiftRightSame(packed, shift), field);
          }
#pragma GCC unroll 6
          for (int row = 0; row < rows; ++row) {
            const auto four = broadcast_word<int32_t>(x + row * row_bytes);
#pragma GCC unroll 2
            for (int i = 0; i < vectors; ++i)
              dots[row][i] = Dot::add(dots[row][i], weights[i], four);
          }
        }
      }
#pragma GCC unroll 2
      for (int i = 0; i < vectors; ++i) {
        const auto scales = hn::LoadU(reals, panel + i * lanes);
        const auto zeros = format.has_zeros ? hn::LoadU(reals, panel + pitch + i * lanes)
                                            : hn::Set(reals, static_cast<float>(1 << (bits - 1)));
#pragma GCC unroll 6
        for (int row = 0; row < rows; ++row) {
          const std::byte* header = left + row * row_bytes;
          const auto centred = hn::NegMulAdd(zeros, broadcast_word<float>(header + sizeof(float)),
                                             hn::ConvertTo(reals, dots[row][i]));
          sums[row][i] =
              hn::MulAdd(hn::Mul(centred, scales), broadcast_word<float>(header), sums[row][i]);
        }
      }
    }
    panel += format.block_bytes() / sizeof(float);
  }
#pragma GCC unroll 12
  for (int i = 0; i < rows * vectors; ++i) {
    if (i % vectors * lanes >= columns) continue;
    hn::StoreU(sums[i / vectors][i % vectors], reals,
               static_cast<float*>(to.data) + i / vectors * to.pitch + i % vectors * lanes);
  }
}

template <class Dot, int rows = most_rows>
void multiply(const BlockFormat& format, const std::byte* left, const std::byte* panel, Sums to,
              int64_t count, int64_t columns) {
  constexpr int64_t width = vectors * lanes;
  auto* line = static_cast<float*>(to.data);
  for (; count >= rows; count -= rows, left += rows * format.row_bytes(), line += rows * to.pitch) {
    // From the last, whose spare lanes may land on the start of the next row.
    for (int64_t column = (columns - 1) / width * width; column >= 0; column -= width) {
      multiply_tile<Dot, rows>(format, left, reinterpret_cast<const float*>(panel) + column,
                               {line + column, to.pitch}, columns - column);
    }
  }
  if constexpr (rows > 1) {
    if (count > 0) multiply<Dot, rows - 1>(format, left, panel, {line, to.pitch}, count, columns);
  }
}

BlockwiseLoops find_blockwise() {
  return with_byte_dot([](auto dot) { return BlockwiseLoops{quantise, multiply<decltype(dot)>}; });
}

}  // namespace
}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::core::cpu::simd {

HWY_EXPORT(find_blockwise);

BlockwiseLoops blockwise_loops() { return HWY_DYNAMIC_DISPATCH(find_blockwise)(); }

}  // namespace ferry::core::cpu::simd
#endif
