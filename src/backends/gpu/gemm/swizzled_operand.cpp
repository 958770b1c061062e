#include "backends/gpu/gemm/swizzled_operand.hpp"

#include <algorithm>

#include "backends/gpu/codegen/elements.hpp"

namespace ferry::core::gpu {

SwizzledOperand::SwizzledOperand(const Block& block, Role role, int threads, const Region& memory,
                                 int slot_stride)
    : reader_(block, role, threads, 16 / size_of(block.tiling.gemm.dtype)),
      role_(role),
      dtype_(block.tiling.gemm.dtype),
      memory_(memory),
      slot_stride_(slot_stride) {
  const Tile& tile = block.tiling.tile;
  const int outers = role == Role::row ? tile.rows : tile.columns;
  lines_ = reader_.is_k_major() ? outers : tile.k;
  line_bytes_ = std::min(128, (reader_.is_k_major() ? tile.k : outers) * size_of(dtype_));
}

Value SwizzledOperand::plain_offset(Value outer, Value k) const {
  const Value line = reader_.is_k_major() ? outer : k;
  const Value byte = convert(reader_.is_k_major() ? k : outer, Type::i32) * size_of(dtype_);
  return (byte / line_bytes_ * lines_ + line) * line_bytes_ + byte % line_bytes_;
}

Value SwizzledOperand::swizzled(Value offset) const {
  return offset ^ ((offset >> 3) & (line_bytes_ - 16));
}

Place SwizzledOperand::place_of(const OperandLoader::Piece& piece, Value slot) const {
  // A whole number of eight lines leaves the permutation alone, and so is a constant in the
  // address.
  const int apart = piece.lines_from_first % 8 == 0 ? piece.lines_from_first : 0;
  const OperandLoader::Piece& base = apart > 0 ? reader_.pieces()[0] : piece;
  return {{memory_.buffer, memory_.start + apart * line_bytes_},
          slot * slot_stride_ + swizzled(plain_offset(base.outer, base.k)),
          1};
}

bool SwizzledOperand::copies_asynchronously() const {
  return reader_.code().mapping().is_plain() && reader_.width() * size_of(dtype_) >= 4;
}

LaneValues SwizzledOperand::start(Value step, Value slot) const {
  const StageCode& code = reader_.code();
  const std::vector<OperandLoader::Source> sources = reader_.sources(step);
  LaneValues fetched;
  for (size_t i = 0; i < sources.size(); ++i) {
    const OperandLoader::Source& source = sources[i];
    if (!copies_asynchronously()) {
      const Values values = code.evaluate_or_zero(source.position, source.guard);
      fetched.push_back(size_of(dtype_) < 4 ? packed(values, dtype_) : values);
      continue;
    }
    when(reader_.pieces()[i].is_in_tile, [&] {
      copy_async(place_of(reader_.pieces()[i], slot),
                 {{code.mapping().first_buffer}, source.position.forms[0], size_of(dtype_)},
                 reader_.width() * size_of(dtype_), code.is_inside(source.position, source.guard));
    });
  }
  return fetched;
}

void SwizzledOperand::finish(const LaneValues& fetched, Value slot) const {
  for (size_t i = 0; i < fetched.size(); ++i) {
    const OperandLoader::Piece& piece = reader_.pieces()[i];
    if (reader_.width() * size_of(dtype_) < 4) {
      store_narrow(place_of(piece, slot), 2, fetched[i][0], piece.is_in_tile);
    } else {
      store(place_of(piece, slot), fetched[i], piece.is_in_tile);
    }
  }
}

Values SwizzledOperand::fragments(Value slot, int slab, Value first, int count) const {
  const int half_slab = slab_bytes / 2 / size_of(dtype_);
  // Each 16 by 32 bytes is four quarters, which the two sides want in different orders.
  const auto outer_of = [&](Value quarter) {
    return first + (role_ == Role::row ? quarter % 2 : quarter / 2) * 8;
  };
  const auto k_of = [&](Value quarter) {
    return (role_ == Role::row ? quarter / 2 : quarter % 2) * half_slab;
  };
  Values words;
  for (int outer = 0; outer < count; outer += 16) {
    // The lane's own offset has no bit in common with this one. So the part of it that moves along
    // a line is an XOR after the permutation, and the rest is a constant in the address.
    const int64_t fixed = plain_offset(outer, 2 * slab * half_slab).integer;
    const int64_t along_line = fixed % line_bytes_;
    const Region region{memory_.buffer, memory_.start + fixed - along_line};
    const auto offset = [&](Value own_outer, Value own_k) {
      return slot * slot_stride_ + (swizzled(plain_offset(own_outer, own_k)) ^ along_line);
    };
    if (reader_.is_k_major() || size_of(dtype_) == 2) {
      const bool transposed = !reader_.is_k_major();
      const auto row_start = [&](Value lane) {
        return offset(outer_of(lane / 8) + (transposed ? Value(0) : lane % 8),
                      k_of(lane / 8) + (transposed ? lane % 8 : Value(0)));
      };
      for (const Value& word : load_matrices(region, row_start, transposed)) words.push_back(word);
      continue;
    }
    // Matrices of 32-bit elements cannot be transposed as they are loaded.
    const Value lane = thread_index() % warp_threads;
    for (int quarter = 0; quarter < 4; ++quarter) {
      const Value at = offset(outer_of(quarter) + lane / 4, k_of(quarter) + lane % 4);
      words.push_back(load({region, at, 1}, Type::i32, 1)[0]);
    }
  }
  return words;
}

SharedMatrix SwizzledOperand::matrix(Value slot, int slab, Value first) const {
  const Region region{memory_.buffer,
                      memory_.start + plain_offset(0, slab * slab_bytes / size_of(dtype_)).integer};
  return {{region, slot * slot_stride_ + plain_offset(first, 0), 1},
          line_bytes_,
          lines_ * line_bytes_,
          reader_.is_k_major()};
}

}  // namespace ferry::core::gpu
