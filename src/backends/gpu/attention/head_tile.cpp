#include "backends/gpu/attention/head_tile.hpp"

#include "backends/gpu/language/warp.hpp"
#include "base/arithmetic.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int element_bytes = 2;
constexpr int piece_bytes = 16;
constexpr int piece = piece_bytes / element_bytes;

}  // namespace

HeadTile::HeadTile(const Problem& problem, size_t stage, int rows, int slots)
    : mapping_(prologue_mapping(problem, stage)),
      shape_(problem.prologues[stage].shape),
      rows_(rows),
      features_(static_cast<int>(round_up(shape_[3], slab))),
      memory_(Kernel::current().allocate_shared(slots * rows * pitch())) {}

// With an odd number of pieces in a row, eight rows can be read at one place without a bank
// conflict.
int HeadTile::pitch() const { return features_ * element_bytes + piece_bytes; }

void HeadTile::fetch(const Values& head, Value first, Value slot) const {
  const StageCode code(mapping_, {});
  const Value length = size(shape_[2]);
  const int threads = Kernel::current().options().block_threads;
  const int across = features_ / piece;
  for (int done = 0; done < rows_ * across; done += threads) {
    const Value row = (thread_index() + done) / across;
    const Value feature = (thread_index() + done) % across * piece;
    const Value exists =
        (first + row < length) & (features_ == shape_[3] ? Value(true) : feature < shape_[3]);
    when(done + threads <= rows_ * across ? Value(true) : row < rows_, [&] {
      copy_async({memory_, (slot * rows_ + row) * pitch() + feature * element_bytes, 1},
                 {{mapping_.first_buffer},
                  code.at({head[0], head[1], first + row, feature}).forms[0],
                  element_bytes},
                 piece_bytes, exists);
    });
  }
}

Values HeadTile::as_left(Value first, int feature_slab) const {
  const Region region{memory_.buffer, memory_.start + feature_slab * slab * element_bytes};
  return load_matrices(
      region, [&](Value lane) { return (first + lane % 16) * pitch() + lane / 16 * piece_bytes; },
      false);
}

Values HeadTile::as_columns(Value slot, int feature_slab) const {
  Values words;
  for (int row = 0; row < rows_; row += slab) {
    const Region region{memory_.buffer,
                        memory_.start + row * pitch() + feature_slab * slab * element_bytes};
    extend(words, load_matrices(
                      region,
                      [&](Value lane) {
                        return (slot * rows_ + lane % 8 + lane / 16 * 8) * pitch() +
                               lane / 8 % 2 * piece_bytes;
                      },
                      false));
  }
  return words;
}

Values HeadTile::as_k(Value slot, int row_slab) const {
  Values words;
  for (int feature = 0; feature < features_; feature += slab) {
    const Region region{memory_.buffer,
                        memory_.start + row_slab * slab * pitch() + feature * element_bytes};
    extend(words, load_matrices(
                      region,
                      [&](Value lane) {
                        return (slot * rows_ + lane % 16) * pitch() + lane / 16 * piece_bytes;
                      },
                      true));
  }
  return words;
}

}  // namespace ferry::core::gpu
