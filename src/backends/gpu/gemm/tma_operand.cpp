#include "backends/gpu/gemm/tma_operand.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/gpu/gemm/swizzled_operand.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

// TMA's limits, as cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col state them.
constexpr int64_t alignment = 16;
constexpr size_t most_axes = 5;
constexpr int64_t most_window_spacing = 8;
constexpr int most_pixels = 1024;
/// The bits of a window's corner and of a tap, for one, two and three spatial axes.
constexpr int window_bits[] = {16, 8, 5};

constexpr int element_bytes = 2;
constexpr int shortest_line = 16, longest_line = 64;

}  // namespace

bool is_aligned(const TensorMap& map) {
  const auto fits = [](int64_t stride) {
    return stride > 0 && stride % alignment == 0 && stride < int64_t{1} << 40;
  };
  return map.offset % alignment == 0 && map.strides[0] == element_bytes &&
         std::all_of(map.strides.begin() + 1, map.strides.end(), fits) &&
         *std::max_element(map.sizes.begin(), map.sizes.end()) < 1 << 30;
}

int64_t channels_under_taps(const Gemm& gemm) {
  std::vector<int64_t> sizes;
  for (const auto& [role, size] : gemm.unjoined_loops) {
    if (role == Role::k && size > 1) sizes.push_back(size);
  }
  const bool is_read_along =
      OperandOrder(gemm, Role::row, 1).is_k_major || OperandOrder(gemm, Role::column, 1).is_k_major;
  return sizes.size() > 1 && is_read_along ? sizes.back() : 0;
}

Gemm with_whole_steps(Gemm gemm, int k) {
  if (const int64_t channels = channels_under_taps(gemm)) {
    int64_t& size = gemm.loops[gemm.loops_of(Role::k).back()].size;
    size = size / channels * round_up(channels, k);
  }
  return gemm;
}

TmaOperand::TmaOperand(const Gemm& gemm, Role role, const Tile& tile)
    : mapping_(role == Role::row ? &gemm.left : &gemm.right),
      coordinates_(mapping_->coordinates),
      role_(role) {
  for (Coordinate& coordinate : coordinates_) coordinate.steps.clear();
  for (size_t loop = 0; loop < gemm.unjoined_loops.size(); ++loop) {
    const auto [its_role, size] = gemm.unjoined_loops[loop];
    if (size == 1 || (its_role != role && its_role != Role::k && its_role != Role::batch)) continue;
    loops_.push_back({its_role, size});
    for (size_t axis = 0; axis < coordinates_.size(); ++axis) {
      coordinates_[axis].steps.push_back(mapping_->coordinates[axis].steps[loop]);
    }
  }
  strides_ = loop_strides(coordinates_, mapping_->operands[0].layout);
  int64_t padded = gemm.size(Role::k);
  const auto of_role = [&](Role wanted) {
    std::vector<size_t> numbers;
    for (size_t loop = 0; loop < loops_.size(); ++loop) {
      if (loops_[loop].role == wanted) numbers.push_back(loop);
    }
    return numbers;
  };
  for (const Loop& loop : loops_) counts_.push_back(loop.size);
  const std::vector<size_t> k_loops = of_role(Role::k), own_loops = of_role(role);
  for (const size_t loop : k_loops) {
    if (loop == k_loops.back()) counts_[loop] = padded;
    padded /= counts_[loop];
  }
  const bool is_k_major = OperandOrder(gemm, role, 1).is_k_major;
  const int outers = role == Role::row ? tile.rows : tile.columns;
  along_ = is_k_major ? Role::k : role;
  across_ = is_k_major ? role : Role::k;
  lines_ = is_k_major ? outers : tile.k;
  line_elements_ = is_k_major ? tile.k : std::gcd(outers, longest_line);
  // A line must not pass from one tap's channels to the next's.
  if (!is_k_major && own_loops.size() > 1 && counts_[own_loops.back()] % shortest_line == 0)
    line_elements_ = static_cast<int>(std::gcd(counts_[own_loops.back()], line_elements_));
  panels_ = is_k_major ? 1 : outers / line_elements_;
}

std::optional<TmaOperand> TmaOperand::of(const Gemm& gemm, Role role, const Tile& tile,
                                         int extra_lines) {
  const Mapping& mapping = role == Role::row ? gemm.left : gemm.right;
  if (size_of(gemm.dtype) != element_bytes || !mapping.is_plain()) return {};
  for (const auto attempt : {&TmaOperand::map_loops, &TmaOperand::map_windows}) {
    TmaOperand factor(gemm, role, tile);
    factor.lines_ += extra_lines;
    factor.shares_taps_ = extra_lines > 0;
    if (factor.shares_taps_ && (attempt == &TmaOperand::map_loops || factor.along_ != Role::k))
      continue;
    if ((factor.*attempt)() && is_aligned(factor.map_)) return factor;
  }
  return {};
}

bool TmaOperand::map_loops() {
  if (!mapping_->limits.empty()) return false;
  map_ = {mapping_->first_buffer, mapping_->forms[0].start * element_bytes};
  for (const Role role : {along_, across_, Role::batch}) {
    const size_t first = map_.sizes.size();
    int64_t padding = 0;
    for (size_t loop = loops_.size(); loop-- > 0;) {
      if (loops_[loop].role != role || (role == Role::batch && strides_[loop] == 0)) continue;
      const int64_t stride = strides_[loop] * element_bytes;
      if (map_.sizes.size() == first || stride != map_.strides.back() * map_.sizes.back() ||
          (padding > 0 && map_.sizes.size() == first + 1)) {
        const bool is_boxed = map_.sizes.size() == first && role != Role::batch;
        map_.box.push_back(is_boxed ? (role == along_ ? line_elements_ : lines_) : 1);
        map_.sizes.push_back(1);
        map_.strides.push_back(stride);
        corner_.push_back({0, std::vector<int64_t>(loops_.size())});
      }
      corner_.back().steps[loop] = map_.sizes.back();
      map_.sizes.back() *= loops_[loop].size;
      padding += counts_[loop] - loops_[loop].size;
    }
    if (role == Role::batch) break;
    const size_t axes = map_.sizes.size() - first;
    if (axes == 0 || (axes > 1 && (map_.sizes[first] + padding) % map_.box[first] != 0))
      return false;
  }
  return map_.sizes.size() <= most_axes;
}

bool TmaOperand::map_windows() {
  const Layout& layout = mapping_->operands[0].layout;
  if (lines_ > most_pixels || layout.rank() < 3 || layout.rank() > most_axes) return false;
  // TMA counts pixels in the order of the axes, and a line has to stay among the channels.
  int last_axis = -1;
  int64_t length = 1, channels = 0, counted = 0;
  for (size_t loop = 0; loop < loops_.size(); ++loop) {
    const auto moves = [&](const Coordinate& coordinate) { return coordinate.steps[loop] != 0; };
    if (std::count_if(coordinates_.begin(), coordinates_.end(), moves) != 1) return false;
    const auto axis = static_cast<int>(
        std::find_if(coordinates_.begin(), coordinates_.end(), moves) - coordinates_.begin());
    const auto [role, size] = loops_[loop];
    if (role == across_ ? axis == 1 || axis <= std::exchange(last_axis, axis) : axis == 0)
      return false;
    if (role == Role::batch && axis != 1) return false;
    if (role == across_ && counts_[loop] != size) return false;
    if (role != along_) continue;
    length *= size;
    channels = axis == 1 && strides_[loop] == 1 ? size : 0;
    counted = counts_[loop];
  }
  const bool has_tail = channels % line_elements_ != 0 || counted != channels;
  const bool meets_next_tap = length != channels && counted % line_elements_ != 0;
  if (channels == 0 || meets_next_tap || (has_tail && channels != layout.shape[1])) return false;

  map_ = {mapping_->first_buffer, layout.offset * element_bytes, {}, {}, {line_elements_, lines_}};
  const auto add_axis = [&](int axis) {
    map_.sizes.push_back(layout.shape[axis]);
    map_.strides.push_back(layout.shape[axis] > 1 ? layout.strides[axis] * element_bytes
                                                  : alignment);
    corner_.push_back({coordinates_[axis].start, coordinates_[axis].steps});
  };
  add_axis(1);
  for (int axis = layout.rank() - 1; axis > 1; --axis) {
    add_axis(axis);
    if (!map_window_axis(axis)) return false;
  }
  add_axis(0);
  return true;
}

/// Parts the last corner into the window's place and the tap, which cannot be negative.
bool TmaOperand::map_window_axis(int axis) {
  Position& window = corner_.back();
  Position& tap = taps_.emplace_back(Position{0, std::vector<int64_t>(loops_.size())});
  int64_t spacing = 1, travel = 0, reach = 0;
  for (size_t loop = 0; loop < loops_.size(); ++loop) {
    const int64_t distance = window.steps[loop] * (loops_[loop].size - 1);
    if (distance == 0) continue;
    if (loops_[loop].role == across_) {
      spacing = window.steps[loop];
      travel = distance;
    } else {
      tap.steps[loop] = std::exchange(window.steps[loop], 0);
      tap.start -= std::min<int64_t>(distance, 0);
      reach += std::abs(distance);
    }
  }
  window.start -= tap.start;
  if (shares_taps_ && taps_.size() == 1) tap = {0, std::vector<int64_t>(loops_.size())};
  map_.lower.push_back(window.start);
  map_.upper.push_back(window.start + travel - (mapping_->operands[0].shape()[axis] - 1));
  map_.steps.push_back(spacing);
  const int64_t range = int64_t{1} << window_bits[coordinates_.size() - 3];
  return spacing >= 1 && spacing <= most_window_spacing && reach < range &&
         std::max(std::abs(map_.lower.back()), std::abs(map_.upper.back())) < range / 2;
}

void TmaOperand::copy(const Block& block, Value k, int map, const Place& to, const Place& signal,
                      bool to_both) const {
  const RoleIndex& outers = role_ == Role::row ? block.rows : block.columns;
  for (int panel = 0; panel < panels_; ++panel) {
    Value outer =
        (role_ == Role::row ? block.first_row : block.first_column) + panel * line_elements_;
    // A panel past the end is of no use, but its bytes are waited for.
    if (panel > 0) outer = select(outers.contains(outer), outer, 0);
    Values indices(loops_.size());
    for (const auto& [role, index] :
         {std::pair{role_, outer}, {Role::k, k}, {Role::batch, block.batch}}) {
      std::vector<size_t> numbers;
      Values loop_sizes;
      for (size_t loop = 0; loop < loops_.size(); ++loop) {
        if (loops_[loop].role != role) continue;
        numbers.push_back(loop);
        loop_sizes.push_back(size(counts_[loop]));
      }
      const Values own = unravel(index, loop_sizes);
      for (size_t i = 0; i < numbers.size(); ++i) indices[numbers[i]] = own[i];
    }
    const auto values_of = [&](const std::vector<Position>& positions) {
      Values values;
      for (const Position& position : positions) {
        Value& sum = values.emplace_back(size(position.start));
        for (size_t loop = 0; loop < indices.size(); ++loop)
          sum = sum + indices[loop] * size(position.steps[loop]);
      }
      return values;
    };
    copy_box({{to.region.buffer, to.region.start + panel * panel_bytes()}, to.index, to.scale}, map,
             values_of(corner_), values_of(taps_), signal, to_both);
  }
}

SharedMatrix TmaOperand::matrix(const Place& start, int slab, Value first, int further) const {
  const bool is_k_major = along_ == Role::k;
  const int to_slab = slab * (is_k_major ? slab_bytes : slab_bytes / element_bytes * line_bytes());
  const auto bytes_to = [&](Value outer) {
    return is_k_major ? outer * line_bytes() : outer / line_elements_ * panel_bytes();
  };
  return {{{start.region.buffer, start.region.start + to_slab + bytes_to(further).integer},
           start.index * start.scale + bytes_to(first),
           1},
          line_bytes(),
          panel_bytes(),
          is_k_major};
}

}  // namespace ferry::core::gpu
