#include "backends/gpu/attention/head_tile.hpp"

#include "backends/gpu/attention/softmax.hpp"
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

int HeadTile::piece_width() const {
  return std::min(source_.width(), piece_bytes / size_of(dtype_));
}

bool HeadTile::is_copy() const {
  return source_.dtype() == dtype_ && piece_width() * size_of(dtype_) == piece_bytes;
}

int HeadTile::turns() const {
  return static_cast<int>(ceil_div(rows_ * features_ / piece_width(), block_threads()));
}

int HeadTile::registers() const { return turns() * (is_copy() ? piece_bytes / 4 : piece_width()); }

HeadTile::Piece HeadTile::piece(Value turn) const {
  const int across = features_ / piece_width(), threads = block_threads();
  // A thread that keeps its place in every row has addresses that differ only by constants.
  const bool keeps_place = threads % across == 0;
  const Value number = thread_index() + (keeps_place ? Value(0) : turn * threads);
  const Value row = number / across + (keeps_place ? turn * (threads / across) : Value(0));
  const Value feature = number % across * piece_width();
  const bool fits =
      rows_ * across % threads == 0 || (turn.is_constant() && turn.integer + 1 < turns());
  return {row, feature, fits ? Value(true) : row < rows_,
          features_ == source_.features() ? Value(true) : feature < source_.features()};
}

Values HeadTile::read(const Piece& piece, const Values& batch, Value first) const {
  const Value row = first + piece.row, guard = piece.is_in_tile & piece.has_feature;
  if (!is_copy()) return source_.read(batch, row, piece.feature, piece_width(), guard);
  return load(source_.place(batch, row, piece.feature), Type::i32, piece_bytes / 4,
              guard & source_.has_row(row));
}

void HeadTile::stage(const Piece& piece, const Values& values, Value slot) const {
  const Place to = place(slot, piece.row, piece.feature);
  if (is_copy()) return store(to, values, piece.is_in_tile);
  store_elements(memory_, to.index / size_of(dtype_), dtype_, values, piece.is_in_tile);
}

LaneValues HeadTile::read(const Values& batch, Value first) const {
  LaneValues pieces;
  for (int turn = 0; turn < turns(); ++turn) pieces.push_back(read(piece(turn), batch, first));
  return pieces;
}

void HeadTile::stage(const LaneValues& pieces, Value slot) const {
  for (int turn = 0; turn < turns(); ++turn) stage(piece(turn), pieces[turn], slot);
}

void HeadTile::fetch(const Values& batch, Value first, Value slot) const {
  const GpuTarget& target = Kernel::current().target();
  int together = target.compiles_slowly ? 1 : std::min(turns(), 16);
  while (turns() % together != 0) --together;
  loop(0, turns(), together, [&](Value done) {
    // A store waits for its load, and so would all the loads after it.
    std::vector<std::pair<Piece, Values>> waiting;
    for (int turn = 0; turn < together; ++turn) {
      const Piece own = piece(done + turn);
      if (!is_copy() || !target.has_async_copies) {
        waiting.emplace_back(own, read(own, batch, first));
        continue;
      }
      when(own.is_in_tile, [&] {
        copy_async(place(slot, own.row, own.feature),
                   source_.place(batch, first + own.row, own.feature), piece_bytes,
                   own.has_feature & source_.has_row(first + own.row));
      });
    }
    for (const auto& [own, values] : waiting) stage(own, values, slot);
  });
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

void HeadTile::add_weighted(const Variables& sums, const Values& weights, Value slot) const {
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

WeightedSums::WeightedSums(const HeadTile& tile)
    : tile_(tile), in_lanes_(new_sums(tile.exchange_ ? 0 : tile.features())) {
  if (tile.exchange_) on_matrices_.emplace(slab, tile.features(), tile.dtype_);
}

void WeightedSums::add(const Values& weights, Value slot) const {
  if (!on_matrices_) return tile_.add_weighted(in_lanes_, weights, slot);
  on_matrices_->add_product(tile_.exchange_->as_left(weights, tile_.dtype_),
                            tile_.factor(slot, 0, 0, false), tile_.rows());
}

void WeightedSums::scale(const Values& factors) const {
  if (on_matrices_) return tile_.exchange_->scale(*on_matrices_, factors);
  rescale(in_lanes_, factors);
}

Values WeightedSums::get() const {
  return on_matrices_ ? tile_.exchange_->in_lanes(*on_matrices_) : in_lanes_.get();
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
