#include "backends/cpu/simd/gemm.hpp"

#include "base/arithmetic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {
namespace {

/// Six rows of two vectors are twelve sums, which with the factors fill AVX2's sixteen registers.
constexpr int tile_rows = 6;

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

template <class Format>
[[gnu::flatten]] void pack(void* lines, int64_t pitch, const void* buffer, const Block& block) {
  const int64_t stride = block.step.position;
  for_each_run(block, pitch, [&](int64_t first, int64_t position, int64_t length, Range inside) {
    auto* to = static_cast<typename Format::Value*>(lines) + first;
    const int64_t count = inside.last - inside.first;
    if (count < length) for_each_index(length, [=](int64_t i) { to[i] = 0; });
    if (count <= 0) return;
    to += inside.first;
    const auto* from =
        static_cast<const typename Format::Stored*>(buffer) + (position + inside.first * stride);
    if (stride == 1)
      return for_each_index(count, [=](int64_t i) { to[i] = Format::read(from[i]); });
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

template <class T>
struct Tile {
  T* product;
  const T *left, *right;
  int64_t product_pitch, left_row_stride, left_depth_stride, right_pitch, depth;
  bool adds;
};

/// One tile of `rows` by two vectors, whose sums stay in registers.
template <class T, int rows>
HWY_INLINE void multiply_rows(const Tile<T>& tile) {
  const hn::ScalableTag<T> tag;
  const int64_t width = hn::Lanes(tag);
  hn::Vec<decltype(tag)> sums[rows][2];
#pragma GCC unroll 6
  for (int row = 0; row < rows; ++row) sums[row][0] = sums[row][1] = hn::Zero(tag);
  const T* left = tile.left;
  const T* right = tile.right;
#pragma GCC unroll 2
  for (int64_t k = 0; k < tile.depth; ++k) {
    const auto low = hn::LoadU(tag, right);
    const auto high = hn::LoadU(tag, right + width);
#pragma GCC unroll 6
    for (int row = 0; row < rows; ++row) {
      const auto factor = hn::Set(tag, left[row * tile.left_row_stride]);
      sums[row][0] = hn::MulAdd(factor, low, sums[row][0]);
      sums[row][1] = hn::MulAdd(factor, high, sums[row][1]);
    }
    left += tile.left_depth_stride;
    right += tile.right_pitch;
  }
#pragma GCC unroll 12
  for (int i = 0; i < 2 * rows; ++i) {
    T* to = tile.product + i / 2 * tile.product_pitch + i % 2 * width;
    const auto sum = sums[i / 2][i % 2];
    hn::StoreU(tile.adds ? hn::Add(sum, hn::LoadU(tag, to)) : sum, tag, to);
  }
}

/// A strip of `rows` rows, or of `wanted` if that is fewer, across all the columns.
template <class T, int rows = tile_rows>
HWY_INLINE void multiply_strip(Tile<T> tile, int64_t wanted, int64_t columns) {
  if constexpr (rows > 1) {
    if (wanted < rows) return multiply_strip<T, rows - 1>(tile, wanted, columns);
  }
  const int64_t width = 2 * hn::Lanes(hn::ScalableTag<T>{});
  for (int64_t column = 0; column < columns; column += width) {
    multiply_rows<T, rows>(tile);
    tile.product += width;
    tile.right += width;
  }
}

template <class T>
void multiply(Matrix product, Matrix left, Matrix right, int64_t rows, int64_t columns,
              int64_t depth, bool adds) {
  for (int64_t row = 0; row < rows; row += tile_rows) {
    const Tile<T> tile{static_cast<T*>(product.data) + row * product.row_stride,
                       static_cast<const T*>(left.data) + row * left.row_stride,
                       static_cast<const T*>(right.data),
                       product.row_stride,
                       left.row_stride,
                       left.column_stride,
                       right.row_stride,
                       depth,
                       adds};
    multiply_strip(tile, rows - row, columns);
  }
}

GemmLoops find_gemm(DType dtype) {
  return with_float_format(dtype, [](auto format) {
    using Format = decltype(format);
    using T = typename Format::Value;
    const auto width = static_cast<int64_t>(hn::Lanes(hn::ScalableTag<T>{}));
    return GemmLoops{2 * width, pack<Format>, unpack<Format>, multiply<T>};
  });
}

}  // namespace
}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::core::cpu::simd {

HWY_EXPORT(find_gemm);

GemmLoops gemm_loops(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_gemm)(dtype); }

}  // namespace ferry::core::cpu::simd
#endif
