#include "backends/cpu/simd/packing.hpp"

#include <cstring>

#include "base/arithmetic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/packing.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {
namespace {

struct Range {
  int64_t first, last;
};

/// Narrows `range` to the `i` for which 0 <= start + i * step < bound.
HWY_INLINE void clip(Range& range, int64_t start, int64_t step, int64_t bound) {
  if (step < 0) {
    start = bound - 1 - start;
    step = -step;
  }
  const int64_t end = start + (range.last - 1) * step;
  if (start >= 0 && end < bound) return;
  if (end < 0 || start >= bound) {
    range.last = 0;
    return;
  }
  if (start < 0) range.first = std::max(range.first, ceil_div(-start, step));
  if (end >= bound) range.last = ceil_div(bound - start, step);
}

/// Calls `visit(first element in the lines, its position, length, the part that is inside)`.
template <class Visit>
HWY_INLINE void for_each_run(const Block& block, int64_t pitch, const Visit& visit) {
  int64_t line_start = 0;
  for (const Run& lines : block.lines) {
    int64_t run_start = line_start;
    for (const Run& run : block.runs) {
      Range inside{0, run.length};
      Range live_lines{0, lines.length};
      // A coordinate that both a line and a run move along has to be clipped line by line.
      int moving[most_bounds];
      int moving_count = 0;
      const auto start = [&](int i) {
        return lines.start.coordinates[i] + run.start.coordinates[i];
      };
      for (int i = 0; i < std::ssize(block.bounds); ++i) {
        if (block.line_step.coordinates[i] == 0) {
          clip(inside, start(i), block.step.coordinates[i], block.bounds[i]);
        } else if (block.step.coordinates[i] == 0) {
          clip(live_lines, start(i), block.line_step.coordinates[i], block.bounds[i]);
        } else {
          moving[moving_count++] = i;
        }
      }
      const int64_t position = lines.start.position + run.start.position;
      for (int64_t line = 0; line < lines.length; ++line) {
        Range part = line >= live_lines.first && line < live_lines.last ? inside : Range{0, 0};
        for (int m = 0; m < moving_count; ++m) {
          const int i = moving[m];
          clip(part, start(i) + line * block.line_step.coordinates[i], block.step.coordinates[i],
               block.bounds[i]);
        }
        visit(run_start + line * pitch, position + line * block.line_step.position, run.length,
              part);
      }
      run_start += run.length;
    }
    line_start += lines.length * pitch;
  }
}

/// Each is the low half of a pair, which the compiler can load whole vectors of.
template <class Format, class Stored = typename Format::Stored>
HWY_INLINE void pack_every_other(typename Format::Value* to, const Stored* from, int64_t count) {
  using Bits = hwy::UnsignedFromSize<sizeof(Stored)>;
  for_each_index(count - 1, [=](int64_t i) {
    hwy::UnsignedFromSize<2 * sizeof(Stored)> pair = 0;
    std::memcpy(&pair, from + 2 * i, sizeof pair);
    to[i] = Format::read(std::bit_cast<Stored>(static_cast<Bits>(pair)));
  });
  to[count - 1] = Format::read(from[2 * count - 2]);
}

template <class Format>
[[gnu::flatten]] void pack(void* lines, int64_t pitch, const void* buffer, const Block& block,
                           int32_t outside) {
  const auto padding = static_cast<typename Format::Value>(outside);
  const int64_t stride = block.step.position;
  for_each_run(block, pitch, [&](int64_t first, int64_t position, int64_t length, Range inside) {
    auto* to = static_cast<typename Format::Value*>(lines) + first;
    const int64_t count = inside.last - inside.first;
    if (count <= 0) return for_each_index(length, [=](int64_t i) { to[i] = padding; });
    std::fill(to, to + inside.first, padding);
    std::fill(to + inside.last, to + length, padding);
    to += inside.first;
    const auto* from =
        static_cast<const typename Format::Stored*>(buffer) + (position + inside.first * stride);
    if (stride == 1)
      return for_each_index(count, [=](int64_t i) { to[i] = Format::read(from[i]); });
    if constexpr (sizeof *from <= 4) {
      if (stride == 2) return pack_every_other<Format>(to, from, count);
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) to[i] = Format::read(from[i * stride]);
  });
}

template <class Format>
[[gnu::flatten]] void unpack(const void* lines, int64_t pitch, void* buffer, const Block& block) {
  const int64_t stride = block.step.position;
  for_each_run(block, pitch, [&](int64_t first, int64_t position, int64_t length, Range) {
    const auto* from = static_cast<const typename Format::Value*>(lines) + first;
    auto* to = static_cast<typename Format::Stored*>(buffer) + position;
    if (stride == 1)
      return for_each_index(length, [=](int64_t i) { to[i] = Format::write(from[i]); });
    for (int64_t i = 0; i < length; ++i) to[i * stride] = Format::write(from[i]);
  });
}

[[gnu::flatten]] void locate(const void** lines, int64_t pitch, const void* buffer,
                             int64_t element_size, const Block& block, const void* outside) {
  const int64_t step = block.step.position * element_size;
  for_each_run(block, pitch, [&](int64_t first, int64_t position, int64_t length, Range inside) {
    auto* to = reinterpret_cast<intptr_t*>(lines) + first;
    const intptr_t start = reinterpret_cast<intptr_t>(buffer) + position * element_size;
    const int64_t end = std::max<int64_t>(inside.last, 0), begin = std::min(inside.first, end);
    intptr_t address = start;
#pragma omp simd linear(address : step)
    for (int64_t i = 0; i < length; ++i) {
      to[i] = i >= begin && i < end ? address : reinterpret_cast<intptr_t>(outside);
      address += step;
    }
  });
}

void transpose(void* result, int64_t to_pitch, const void* source, int64_t from_pitch,
               int64_t lines, int64_t length) {
  auto* to = static_cast<uint32_t*>(result);
  const auto* from = static_cast<const uint32_t*>(source);
  int64_t whole_lines = 0, whole_length = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<uint32_t> words;
  const hn::Full128<uint64_t> pairs;
  whole_lines = lines / 4 * 4;
  whole_length = length / 4 * 4;
  for (int64_t i = 0; i < whole_length; i += 4) {
    for (int64_t j = 0; j < whole_lines; j += 4) {
      const uint32_t* square = from + j * from_pitch + i;
      const auto a = hn::LoadU(words, square), b = hn::LoadU(words, square + from_pitch);
      const auto c = hn::LoadU(words, square + 2 * from_pitch);
      const auto d = hn::LoadU(words, square + 3 * from_pitch);
      const hn::Vec<decltype(pairs)> halves[] = {
          hn::BitCast(pairs, hn::InterleaveLower(words, a, b)),
          hn::BitCast(pairs, hn::InterleaveLower(words, c, d)),
          hn::BitCast(pairs, hn::InterleaveUpper(words, a, b)),
          hn::BitCast(pairs, hn::InterleaveUpper(words, c, d))};
#pragma GCC unroll 2
      for (int k = 0; k < 4; k += 2) {
        uint32_t* line = to + (i + k) * to_pitch + j;
        hn::StoreU(hn::BitCast(words, hn::InterleaveLower(pairs, halves[k], halves[k + 1])), words,
                   line);
        hn::StoreU(hn::BitCast(words, hn::InterleaveUpper(pairs, halves[k], halves[k + 1])), words,
                   line + to_pitch);
      }
    }
  }
#endif
  for (int64_t i = whole_lines == lines ? whole_length : 0; i < length; ++i) {
    for (int64_t j = i < whole_length ? whole_lines : 0; j < lines; ++j)
      to[i * to_pitch + j] = from[j * from_pitch + i];
  }
}

template <class T>
HWY_INLINE void interleave_as(uint32_t* to, const T* from, int64_t pitch, int64_t lines) {
  constexpr int group = sizeof(uint32_t) / sizeof(T);
  for (int64_t line = 0; line < lines; line += group, to += pitch, from += group * pitch) {
    for_each_index(pitch, [=](int64_t i) {
      uint32_t word = 0;
#pragma GCC unroll 4
      for (int j = 0; j < group; ++j) word |= uint32_t{from[j * pitch + i]} << (8 * sizeof(T) * j);
      to[i] = word;
    });
  }
}

[[gnu::flatten]] void interleave(void* to, const void* from, int64_t pitch, int64_t lines,
                                 int64_t group) {
  auto* words = static_cast<uint32_t*>(to);
  if (group == 2) return interleave_as(words, static_cast<const uint16_t*>(from), pitch, lines);
  interleave_as(words, static_cast<const uint8_t*>(from), pitch, lines);
}

struct Recentred {
  using Stored = uint8_t;
  using Value = uint8_t;
  static HWY_INLINE Value read(Stored stored) { return stored ^ 0x80; }
};

PackLoop find_pack(DType from, DType to) {
  if (from == DType::u8 && to == DType::i8) return pack<Recentred>;
  if (size_of(to) == 1) return pack<PlainFormat<uint8_t, uint8_t>>;
  if (size_of(to) == 2) return pack<PlainFormat<uint16_t, uint16_t>>;
  return with_format(from, [](auto format) -> PackLoop { return pack<decltype(format)>; });
}

UnpackLoop find_unpack(DType dtype) {
  if (dtype == DType::i32) return unpack<PlainFormat<int32_t, int32_t>>;
  return with_float_format(dtype,
                           [](auto format) -> UnpackLoop { return unpack<decltype(format)>; });
}

PackingLoops find_packing() { return {locate, transpose, interleave}; }

}  // namespace
}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::core::cpu::simd {

HWY_EXPORT(find_pack);
HWY_EXPORT(find_unpack);
HWY_EXPORT(find_packing);

PackLoop pack_loop(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_pack)(from, to); }
UnpackLoop unpack_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_unpack)(dtype); }
PackingLoops packing_loops() { return HWY_DYNAMIC_DISPATCH(find_packing)(); }

}  // namespace ferry::core::cpu::simd
#endif
