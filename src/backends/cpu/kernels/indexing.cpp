// Indexing on plain buffers.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/kernels.hpp"
#include "base/arithmetic.hpp"
#include "base/half.hpp"
#include "base/parallel.hpp"

namespace ferry::core::cpu {
namespace {

/// Reads a format's elements into, and writes them from, the widest type of their kind.
template <class Format>
struct Widened {
  using Stored = typename Format::Stored;
  using Value = typename Format::Value;
  using Wide = std::conditional_t<std::is_floating_point_v<Value>, double, int64_t>;
  static Wide widen(Stored x) { return Format::read(x); }
  static Stored narrow(Wide x) { return Format::write(static_cast<Value>(x)); }
};

template <class T>
class Cube {
 public:
  Cube(const Buffer& buffer, const Operand& operand)
      : first_(static_cast<T*>(buffer.address()) + operand.layout.offset),
        strides_(operand.layout.strides) {}

  T& operator()(int64_t outer, int64_t along, int64_t inner) const {
    return first_[outer * strides_[0] + along * strides_[1] + inner * strides_[2]];
  }

 private:
  T* first_;
  Strides strides_;
};

constexpr uint64_t sign_bit = uint64_t{1} << 63;

/// Keys are in the order of their numbers. The two zeros are equal, and NaN is the largest.
uint64_t key_of(int64_t x) { return static_cast<uint64_t>(x) ^ sign_bit; }
uint64_t key_of(double x) {
  if (std::isnan(x)) return UINT64_MAX;
  const auto size = std::bit_cast<uint64_t>(std::abs(x));
  return x < 0 ? sign_bit - size : sign_bit + size;
}

/// A key and its position.
using Keyed = std::pair<uint64_t, int64_t>;

/// A long line gets a radix sort, by those bytes in which its keys differ.
void sort_line(std::vector<Keyed>& line) {
  if (line.size() < 256) return std::sort(line.begin(), line.end());
  if (std::ranges::is_sorted(line)) return;
  uint64_t differing = 0;
  for (const Keyed& each : line) differing |= each.first ^ line[0].first;
  std::vector<Keyed> moved(line.size());
  for (int shift = std::countr_zero(differing); shift < 64; shift += 8) {
    if ((differing >> shift & 255) == 0) continue;
    std::array<int64_t, 256> next = {};
    for (const Keyed& each : line) ++next[each.first >> shift & 255];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
    for (const Keyed& each : line) moved[next[each.first >> shift & 255]++] = each;
    line.swap(moved);
  }
}

template <class Wide>
Wide combined(Reducer reducer, Wide total, Wide next) {
  if (reducer != Reducer::sum) {
    return std::isnan(next) || (reducer == Reducer::max ? total < next : next < total) ? next
                                                                                       : total;
  }
  using Wrapping = std::conditional_t<std::is_integral_v<Wide>, uint64_t, Wide>;
  return static_cast<Wide>(static_cast<Wrapping>(total) + static_cast<Wrapping>(next));
}

template <class Format>
class Lines final : public Runnable {
  using Stored = typename Format::Stored;
  using Wide = typename Format::Wide;

 public:
  explicit Lines(const Problem& problem)
      : work_(std::get<Indexing>(problem.root)),
        operands_(problem.operands()),
        shape_(operands_[0].shape()) {}

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    const Cube<const Stored> values(buffers[0], operands_[0]);
    const Cube<const int64_t> positions(buffers[1], operands_[1]);
    const Cube<Stored> results(buffers.back(), operands_.back());
    switch (work_.kind) {
      case Indexing::Kind::gather: return gather(values, positions, results);
      case Indexing::Kind::segments: return reduce_segments(values, positions, results);
      case Indexing::Kind::scan: return sum_up(values, results);
      case Indexing::Kind::argsort: return sort(values, {buffers.back(), operands_.back()});
    }
  }

 private:
  /// Calls `body` with each outer index and each number below `count`, on all threads.
  template <class Body>
  void for_each(int64_t count, const Body& body) const {
    const double cycles = 4.0 * shape_[0] * std::max(shape_[1], work_.length) * shape_[2];
    parallel_for(shape_[0] * count, cycles, [&](int64_t first, int64_t last) {
      for (int64_t task = first; task < last; ++task) body(task / count, task % count);
    });
  }

  void gather(const Cube<const Stored>& values, const Cube<const int64_t>& positions,
              const Cube<Stored>& results) const {
    const bool copies_rows = shape_[2] > 1 && operands_[1].layout.strides[2] == 0 &&
                             operands_[0].layout.strides[2] == 1 &&
                             operands_.back().layout.strides[2] == 1;
    for_each(work_.length, [&](int64_t outer, int64_t along) {
      if (const int64_t at = positions(outer, along, 0); copies_rows && at >= 0 && at < shape_[1])
        return void(std::copy_n(&values(outer, at, 0), shape_[2], &results(outer, along, 0)));
      for (int64_t inner = 0; inner < shape_[2]; ++inner) {
        const int64_t at = positions(outer, along, inner);
        results(outer, along, inner) = at >= 0 && at < shape_[1] ? values(outer, at, inner) : 0;
      }
    });
  }

  /// A task searches once for its first place, and walks on from there.
  void reduce_segments(const Cube<const Stored>& values, const Cube<const int64_t>& positions,
                       const Cube<Stored>& results) const {
    const int64_t sharing = operands_[1].layout.strides[2] == 0 ? shape_[2] : 1;
    const int64_t places = std::max<int64_t>(256 / std::max<int64_t>(shape_[2], 1), 1);
    for_each(ceil_div(work_.length, places), [&](int64_t outer, int64_t task) {
      const int64_t begin = task * places, end = std::min(begin + places, work_.length);
      for (int64_t line = 0; line < shape_[2]; line += sharing) {
        int64_t last = 0;
        for (int64_t above = shape_[1]; last < above;) {
          const int64_t middle = std::midpoint(last, above);
          if (positions(outer, middle, line) < begin) {
            last = middle + 1;
          } else {
            above = middle;
          }
        }
        for (int64_t place = begin; place < end; ++place) {
          const int64_t first = last;
          while (last < shape_[1] && positions(outer, last, line) == place) ++last;
          for (int64_t inner = line; inner < line + sharing; ++inner) {
            Wide total = first < last ? Format::widen(values(outer, first, inner)) : 0;
            for (int64_t at = first + 1; at < last; ++at)
              total = combined(work_.reducer, total, Format::widen(values(outer, at, inner)));
            results(outer, place, inner) = Format::narrow(total);
          }
        }
      }
    });
  }

  void sum_up(const Cube<const Stored>& values, const Cube<Stored>& results) const {
    for_each(shape_[2], [&](int64_t outer, int64_t inner) {
      Wide total = 0;
      for (int64_t at = 0; at < shape_[1]; ++at) {
        total = combined(Reducer::sum, total, Format::widen(values(outer, at, inner)));
        results(outer, at, inner) = Format::narrow(total);
      }
    });
  }

  void sort(const Cube<const Stored>& values, const Cube<int64_t>& results) const {
    for_each(shape_[2], [&](int64_t outer, int64_t inner) {
      const uint64_t flip = work_.descending ? UINT64_MAX : 0;
      std::vector<Keyed> line(shape_[1]);
      for (int64_t at = 0; at < shape_[1]; ++at)
        line[at] = {key_of(Format::widen(values(outer, at, inner))) ^ flip, at};
      sort_line(line);
      for (int64_t at = 0; at < shape_[1]; ++at) results(outer, at, inner) = line[at].second;
    });
  }

  Indexing work_;
  std::vector<Operand> operands_;
  Shape shape_;
};

}  // namespace

RunnablePtr indexing_kernel(const Problem& problem) {
  return with_format(problem.prologues[0].expr.dtype(), [&](auto format) -> RunnablePtr {
    return std::make_shared<Lines<Widened<decltype(format)>>>(problem);
  });
}

}  // namespace ferry::core::cpu
