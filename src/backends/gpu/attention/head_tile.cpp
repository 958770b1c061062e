#include "backends/gpu/attention/head_tile.hpp"

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/arithmetic.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int piece_bytes = 16;

int block_threads() { return Kernel::current().options().block_threads; }
int block_rows() { return block_threads() / warp_threads * slab; }
Value warp_row() { return thread_index() / warp_threads * slab; }

/// How many neighbours plain arithmetic takes at a time.
int plain_width() { return Kernel::current().target().compiles_slowly ? 1 : 4; }

}  // namespace

HeadTile::HeadTile(const HeadRows& source, int rows, int slots, bool has_tensor_cores,
                   std::optional<MatrixExchange> exchange)
    : source_(source),
      has_tensor_cores_(has_tensor_cores),
      dtype_(has_tensor_cores ? source.dtype() : DType::f32),
      rows_(rows),
      features_(padded(source.features(), has_tensor_cores)),
      pitch_(pitch(source.features(), has_tensor_cores)),
      memory_(Kernel::current().allocate_shared(slots * rows * pitch_)),
      exchange_(exchange) {}

int HeadTile::padded(int64_t features, bool has_tensor_cores) {
  return static_cast<int>(round_up(features, has_tensor_cores ? slab : 8));
}

// With an odd number of pieces in a row, eight rows can be read at one place without a bank
// conflict.
int HeadTile::pitch(int64_t features, bool has_tensor_cores) {
  return padded(features, has_tensor_cores) * (has_tensor_cores ? 2 : 4) + piece_bytes;
}

Place HeadTile::place(Value slot, Value row, Value feature) const {
  return {memory_, (slot * rows_ + row) * pitch_ + feature * size_of(dtype_), 1};
}

void HeadTile::fetch(const Values& batch, Value first, Value slot) const {
  const int width = std::min(source_.width(), piece_bytes / size_of(dtype_));
  const bool is_copy = source_.dtype() == dtype_ && width * size_of(dtype_) == piece_bytes;
  const int across = features_ / width, pieces = rows_ * across, threads = block_threads();
  const auto fetch_piece = [&](Value piece) {
    const Value row = piece / across, feature = piece % across * width;
    const Value has_feature =
        features_ == source_.features() ? Value(true) : feature < source_.features();
    const Place to = place(slot, row, feature);
    if (is_copy) {
      return copy_async(to, source_.place(batch, first + row, feature), piece_bytes,
                        has_feature & source_.has_row(first + row));
    }
    store_elements(memory_, to.index / size_of(dtype_), dtype_,
                   source_.read(batch, first + row, feature, width, has_feature), true);
  };
  if (pieces > 8 * threads || Kernel::current().target().compiles_slowly)
    return loop(thread_index(), pieces, threads, fetch_piece);
  for (int done = 0; done < pieces; done += threads) {
    const Value piece = thread_index() + done;
    when(done + threads <= pieces ? Value(true) : piece < pieces, [&] { fetch_piece(piece); });
  }
}

Values HeadTile::matrices(int first_row, int first_feature, bool transposed,
                          const std::function<Value(Value lane)>& row,
                          const std::function<Value(Value lane)>& feature) const {
  return load_matrices(
      {memory_.buffer, memory_.start + place(0, first_row, first_feature).index.integer},
      [&](Value lane) { return place(0, row(lane), feature(lane)).index; }, transposed);
}

Factor HeadTile::factor(Value slot, Value row, int feature, bool is_k_major) const {
  return {memory_, place(slot, row, feature).index, pitch_, is_k_major};
}

void HeadTile::add_weighted_on_matrices(const Variables& sums, const Values& weights,
                                        Value slot) const {
  const Factor left = exchange_->as_left(weights, dtype_);
  Values all = sums.get();
  for (int first = 0; first < features_; first += MatrixExchange::patch_columns) {
    const MatrixSums some(slab, std::min(MatrixExchange::patch_columns, features_ - first), dtype_);
    some.add_product(left, factor(slot, 0, first, false), rows_);
    const Values more = exchange_->in_lanes(some);
    for (size_t i = 0; i < more.size(); ++i) all[first / 2 + i] = all[first / 2 + i] + more[i];
  }
  sums.set(all);
}

void HeadTile::add_weighted(const Variables& sums, const Values& weights, Value slot) const {
  if (exchange_) return add_weighted_on_matrices(sums, weights, slot);
  if (!has_tensor_cores_) return add_weighted_plainly(sums, weights, slot);
  for (int row = 0; row < rows_; row += slab) {
    Values right;
    for (int feature = 0; feature < features_; feature += slab) {
      extend(right, matrices(
                        row, feature, true, [&](Value lane) { return slot * rows_ + lane % 16; },
                        [](Value lane) { return lane / 16 * 8; }));
    }
    const auto first = weights.begin() + row / 2;
    multiply_in_warp(sums, packed({first, first + slab / 2}, dtype_), right, dtype_);
  }
}

/// A lane needs all the weights of its two rows, so they pass through shared memory.
void HeadTile::add_weighted_plainly(const Variables& sums, const Values& weights,
                                    Value slot) const {
  const int weights_pitch = rows_ + 4, width = plain_width();
  const Region exchange = Kernel::current().allocate_shared(4 * block_rows() * weights_pitch);
  const auto weight = [&](int half, Value column) {
    return Place{exchange, (warp_row() + lane_row(half)) * weights_pitch + column, 4};
  };
  for (size_t i = 0; i < weights.size(); i += 2)
    store(weight(half_of(i), lane_column() + column_of(i)), {weights[i], weights[i + 1]});
  warp_barrier();
  loop(0, rows_, width, [&](Value first) {
    const Values own[] = {load(weight(0, first), Type::f32, width),
                          load(weight(1, first), Type::f32, width)};
    Values all = sums.get();
    for (int row = 0; row < width; ++row) {
      for (size_t i = 0; i < all.size(); i += 4) {
        const Values pair =
            load(place(slot, first + row, lane_column() + column_of(i)), Type::f32, 2);
        for (size_t j = i; j < i + 4; ++j)
          all[j] = multiply_add(own[half_of(j)][row], pair[j % 2], all[j]);
      }
    }
    sums.set(all);
  });
  warp_barrier();
}

OwnRows::OwnRows(const HeadRows& source, bool has_tensor_cores) : source_(source) {
  if (has_tensor_cores) tile_.emplace(source, block_rows(), 1, true);
}

void OwnRows::fetch(const Values& batch, Value first) {
  batch_ = batch;
  first_ = first + warp_row();
  if (tile_) tile_->fetch(batch, first, 0);
}

void OwnRows::hold() {
  for (int feature = 0; tile_ && feature < tile_->features(); feature += slab)
    held_.push_back(as_left(feature));
}

Values OwnRows::as_left(int feature) const {
  if (feature / slab < std::ssize(held_)) return held_[feature / slab];
  return tile_->matrices(
      0, feature, false, [](Value lane) { return warp_row() + lane % 16; },
      [](Value lane) { return lane / 16 * 8; });
}

Variables OwnRows::times(const HeadTile& other, Value slot) const {
  if (other.exchange_) {
    const MatrixSums products(slab, other.rows(), source_.dtype());
    products.add_product(tile_->factor(0, warp_row(), 0, true), other.factor(slot, 0, 0, true),
                         other.features());
    return Variables(other.exchange_->in_lanes(products));
  }
  Variables sums = new_sums(other.rows());
  if (tile_) {
    for (int feature = 0; feature < other.features(); feature += slab) {
      Values right;
      for (int row = 0; row < other.rows(); row += slab) {
        extend(right,
               other.matrices(
                   row, feature, false,
                   [&](Value lane) { return slot * other.rows() + lane % 8 + lane / 16 * 8; },
                   [](Value lane) { return lane / 8 % 2 * 8; }));
      }
      multiply_in_warp(sums, as_left(feature), right, source_.dtype());
    }
    return sums;
  }
  const int width = std::min(source_.width(), plain_width());
  loop(0, source_.features(), width, [&](Value feature) {
    const Values own[] = {source_.read(batch_, first_ + lane_row(0), feature, width),
                          source_.read(batch_, first_ + lane_row(1), feature, width)};
    Values all = sums.get();
    for (size_t upper = 0; upper < all.size(); ++upper) {
      if (half_of(upper) == 1) continue;
      const Values theirs =
          load(other.place(slot, lane_column() + column_of(upper), feature), Type::f32, width);
      for (const size_t sum : {upper, upper + 2}) {
        for (int i = 0; i < width; ++i)
          all[sum] = multiply_add(own[half_of(sum)][i], theirs[i], all[sum]);
      }
    }
    sums.set(all);
  });
  return sums;
}

}  // namespace ferry::core::gpu
