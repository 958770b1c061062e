#include "backends/cpu/simd/gemm.hpp"

#include "base/arithmetic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {
namespace {

/// With six rows, the sums and one word of the factors fill the registers.
constexpr int most_vectors = has_32_registers ? 4 : 2;

/// A few vectors of columns, and some groups of rows.
struct Strip {
  Factors& factors;
  Sums from, to;
  int64_t column, columns;  ///< Where it starts, and how many columns there are from there.
  int64_t first_row, end_row;
  int64_t upcoming_step;
};

template <class T, int rows, int vectors>
struct Accumulators {
  static constexpr hn::ScalableTag<T> tag = {};
  static constexpr int64_t lanes = hn::MaxLanes(tag);

  // GCC would compile an implicit one for the baseline, which cannot inline that of NEON's vectors.
  HWY_INLINE Accumulators() {}

  HWY_INLINE void clear() {
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; ++i) sums[i / vectors][i % vectors] = hn::Zero(tag);
  }

  HWY_INLINE void store(const Strip& strip, int64_t first_row) {
    const auto start = [&](Sums all) {
      return static_cast<T*>(all.data) + first_row * all.pitch + strip.column;
    };
    if (strip.from.data != nullptr) {
      const T* from = start(strip.from);
#pragma GCC unroll 24
      for (int i = 0; i < rows * vectors; ++i) {
        auto& sum = sums[i / vectors][i % vectors];
        sum = hn::Add(sum,
                      hn::LoadU(tag, from + i / vectors * strip.from.pitch + i % vectors * lanes));
      }
    }
    T* to = start(strip.to);
    const int64_t pitch = strip.to.pitch;
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; ++i)
      hn::StoreU(sums[i / vectors][i % vectors], tag,
                 to + i / vectors * pitch + i % vectors * lanes);
  }

  VectorOf<T> sums[rows][vectors];
};

template <class Dot>
struct Dense {
  using T = typename Dot::Word;

  template <int rows, int vectors>
  static HWY_INLINE void run(const Strip& strip, int64_t first_row) {
    Accumulators<T, rows, vectors> all;
    all.clear();
    const Factors& factors = strip.factors;
    const T* right = static_cast<const T*>(factors.right) + strip.column;
    const std::byte* upcoming = factors.upcoming;
    const int64_t step = factors.left_step, end = factors.left_offset + factors.words * step;
    const int64_t right_pitch = factors.right_pitch, upcoming_step = strip.upcoming_step;
    for (int64_t segment = 0; segment < factors.segments; ++segment) {
      const void* const* table = factors.left + segment * factors.table_pitch + first_row;
      const std::byte* left[rows];
#pragma GCC unroll 6
      for (int row = 0; row < rows; ++row) left[row] = static_cast<const std::byte*>(table[row]);
      int64_t at = factors.left_offset;
      do {
        VectorOf<T> columns[vectors];
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i) columns[i] = hn::LoadU(all.tag, right + i * all.lanes);
        __builtin_prefetch(upcoming, 0, 2);
#pragma GCC unroll 6
        for (int row = 0; row < rows; ++row) {
          const auto word = broadcast_word<T>(left[row] + at);
#pragma GCC unroll 4
          for (int i = 0; i < vectors; ++i)
            all.sums[row][i] = Dot::add(all.sums[row][i], word, columns[i]);
        }
        right += right_pitch;
        upcoming += upcoming_step;
      } while ((at += step) != end);
    }
    strip.factors.upcoming = upcoming;
    all.store(strip, first_row);
  }
};

/// `Stored` is float, the bits of a bf16, or a byte.
template <class Stored>
struct Depthwise {
  using T = std::conditional_t<sizeof(Stored) == 1, int32_t, float>;
  static constexpr hn::ScalableTag<T> tag = {};
  static constexpr hn::Rebind<Stored, hn::ScalableTag<T>> stored_tag = {};

  static HWY_INLINE auto load_first(const Stored* from, int64_t count) {
#if HWY_TARGET == HWY_AVX3
    return hn::MaskedLoad(hn::FirstN(stored_tag, count), stored_tag, from);
#else
    if (count == hn::MaxLanes(stored_tag)) return hn::LoadU(stored_tag, from);
    Stored copy[hn::MaxLanes(stored_tag)] = {};
    std::copy_n(from, count, copy);
    return hn::LoadU(stored_tag, copy);
#endif
  }

  static HWY_INLINE VectorOf<T> add(VectorOf<T> sums, hn::Vec<decltype(stored_tag)> x,
                                    VectorOf<T> weights) {
    if constexpr (sizeof(Stored) == 1) {
      return hn::Add(sums, hn::Mul(hn::PromoteTo(tag, x), weights));
    } else if constexpr (sizeof(Stored) == 2) {
      const auto bits = hn::ShiftLeft<16>(hn::PromoteTo(hn::ScalableTag<uint32_t>(), x));
      return hn::MulAdd(hn::BitCast(tag, bits), weights, sums);
    } else {
      return hn::MulAdd(x, weights, sums);
    }
  }

  template <int rows, int vectors>
  static HWY_INLINE void run(const Strip& strip, int64_t first_row) {
    Accumulators<T, rows, vectors> all;
    all.clear();
    const Factors& factors = strip.factors;
    const T* right = static_cast<const T*>(factors.right) + strip.column;
    const int64_t first = factors.left_offset / sizeof(Stored) + strip.column;
    const int64_t last_lanes = std::min(strip.columns - (vectors - 1) * all.lanes, all.lanes);
    for (int64_t tap = 0; tap < factors.segments; ++tap, right += factors.right_pitch) {
      const void* const* table = factors.left + tap * factors.table_pitch + first_row;
      VectorOf<T> weights[vectors];
#pragma GCC unroll 4
      for (int i = 0; i < vectors; ++i) weights[i] = hn::LoadU(tag, right + i * all.lanes);
#pragma GCC unroll 6
      for (int row = 0; row < rows; ++row) {
        const Stored* x = static_cast<const Stored*>(table[row]) + first;
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i, x += all.lanes) {
          all.sums[row][i] = add(
              all.sums[row][i],
              i < vectors - 1 ? hn::LoadU(stored_tag, x) : load_first(x, last_lanes), weights[i]);
        }
      }
    }
    all.store(strip, first_row);
  }
};

template <class Kernel, int rows, int vectors>
HWY_NOINLINE void run_strip(const Strip& given) {
  const Strip strip = given;
  for (int64_t row = strip.first_row; row < strip.end_row; row += rows)
    Kernel::template run<rows, vectors>(strip, row);
}

/// Runs the kernel that has just so many rows, and just enough vectors.
template <class Kernel, int rows = microkernel_rows, int vectors = most_vectors>
HWY_INLINE void run_fitting(const Strip& strip, int64_t wanted_rows, int64_t wanted_vectors) {
  if constexpr (rows > 1 && vectors == most_vectors) {
    if (wanted_rows < rows)
      return run_fitting<Kernel, rows - 1>(strip, wanted_rows, wanted_vectors);
  }
  if constexpr (vectors > 1) {
    if (wanted_vectors < vectors)
      return run_fitting<Kernel, rows, vectors - 1>(strip, wanted_rows, wanted_vectors);
  }
  run_strip<Kernel, rows, vectors>(strip);
}

template <class Kernel>
void multiply(Factors& factors, Sums from, Sums to, int64_t rows, int64_t columns) {
  constexpr int64_t lanes = hn::MaxLanes(hn::ScalableTag<typename Kernel::T>());
  const auto vectors = static_cast<uint32_t>(ceil_div(columns, lanes));
  const uint32_t strips = (vectors + most_vectors - 1) / most_vectors;
  const int64_t each = (vectors + strips - 1) / strips, rest = rows % microkernel_rows;
  const int64_t step = (static_cast<uint32_t>(factors.upcoming_step) + strips - 1) / strips;
  // From the last, whose spare lanes may land on the start of the next row.
  for (int64_t first = (strips - 1) * each; first >= 0; first -= each) {
    const int64_t column = first * lanes, count = std::min(each, vectors - first);
    if (rows > rest) {
      run_fitting<Kernel>({factors, from, to, column, columns - column, 0, rows - rest, step},
                          microkernel_rows, count);
    }
    if (rest > 0)
      run_fitting<Kernel>({factors, from, to, column, columns - column, rows - rest, rows, step},
                          rest, count);
  }
}

template <class Kernel>
Microkernel microkernel(DType left, DType right, int64_t group) {
  using T = typename Kernel::T;
  return {left, right, dtype_of<T>(), group, hn::MaxLanes(hn::ScalableTag<T>()), multiply<Kernel>};
}

Microkernel find_gemm(DType left) {
  if (left == DType::f64) return microkernel<Dense<RealDot<double>>>(left, left, 1);
  if (left == DType::u8) {
    return with_byte_dot(
        [](auto dot) { return microkernel<Dense<decltype(dot)>>(DType::u8, DType::i8, 4); });
  }
#if HWY_TARGET == HWY_AVX3
  if (left == DType::bf16 && instruction_sets().avx512_bf16)
    return microkernel<Dense<Bf16Dot>>(left, left, 2);
#endif
  return microkernel<Dense<RealDot<float>>>(DType::f32, DType::f32, 1);
}

std::optional<Microkernel> find_depthwise(DType left) {
  if (left == DType::f32) return microkernel<Depthwise<float>>(left, DType::f32, 1);
  if (left == DType::bf16) return microkernel<Depthwise<uint16_t>>(left, DType::f32, 1);
  if (left == DType::u8) return microkernel<Depthwise<uint8_t>>(left, DType::i32, 1);
  return std::nullopt;
}

[[gnu::flatten]] void add_offsets(Sums sums, int64_t rows, int64_t columns,
                                  const int32_t* column_terms, const int32_t* column_factors,
                                  const int32_t* row_terms) {
  for (int64_t row = 0; row < rows; ++row) {
    uint32_t* line = static_cast<uint32_t*>(sums.data) + row * sums.pitch;
    if (row_terms == nullptr) {
      for_each_index(columns, [=](int64_t i) { line[i] += column_terms[i]; });
    } else {
      const auto term = static_cast<uint32_t>(row_terms[row]);
      for_each_index(columns,
                     [=](int64_t i) { line[i] += column_terms[i] + column_factors[i] * term; });
    }
  }
}

void multiply_matrices(Matrix product, Matrix left, Matrix right, int64_t rows, int64_t columns,
                       int64_t depth, bool adds) {
  constexpr int64_t rows_at_once = 4 * microkernel_rows;
  const void* table[rows_at_once];
  Factors factors{.left = table,
                  .segments = depth > 0 ? 1 : 0,
                  .words = depth,
                  .left_step = left.column_stride * static_cast<int64_t>(sizeof(float)),
                  .right = right.data,
                  .right_pitch = right.row_stride,
                  .upcoming = static_cast<const std::byte*>(right.data)};
  for (int64_t row = 0; row < rows; row += rows_at_once) {
    const int64_t count = std::min(rows_at_once, rows - row);
    for (int64_t i = 0; i < count; ++i)
      table[i] = static_cast<const float*>(left.data) + (row + i) * left.row_stride;
    const Sums sums{static_cast<float*>(product.data) + row * product.row_stride,
                    product.row_stride};
    multiply<Dense<RealDot<float>>>(factors, adds ? sums : Sums(), sums, count, columns);
  }
}

OffsetLoop find_offsets() { return add_offsets; }
MatrixProduct find_matrix_product() { return multiply_matrices; }

}  // namespace
}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::core::cpu::simd {

HWY_EXPORT(find_gemm);
HWY_EXPORT(find_depthwise);
HWY_EXPORT(find_offsets);
HWY_EXPORT(find_matrix_product);

Microkernel gemm_microkernel(DType left) { return HWY_DYNAMIC_DISPATCH(find_gemm)(left); }

std::optional<Microkernel> depthwise_microkernel(DType left) {
  return HWY_DYNAMIC_DISPATCH(find_depthwise)(left);
}

OffsetLoop offset_loop() { return HWY_DYNAMIC_DISPATCH(find_offsets)(); }
MatrixProduct matrix_product() { return HWY_DYNAMIC_DISPATCH(find_matrix_product)(); }

}  // namespace ferry::core::cpu::simd
#endif
