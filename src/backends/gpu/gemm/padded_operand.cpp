#include "backends/gpu/gemm/padded_operand.hpp"

#include <algorithm>

#include "backends/gpu/codegen/elements.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int chunk_bytes = 16, half_bytes = 2;

}  // namespace

int PaddedOperand::bytes(int outers, int k) {
  return outers * k * half_bytes + std::max(outers, k) * chunk_bytes;
}

PaddedOperand::PaddedOperand(const Block& block, Role role, int threads, const Region& memory,
                             int slot_stride)
    : reader_(block, role, threads, chunk_bytes / half_bytes),
      dtype_(block.tiling.gemm.dtype),
      memory_(memory),
      slot_stride_(slot_stride) {
  const Tile& tile = block.tiling.tile;
  const int outers = role == Role::row ? tile.rows : tile.columns;
  pitch_ = (reader_.is_k_major() ? tile.k : outers) * half_bytes + chunk_bytes;
}

Value PaddedOperand::offset(Value slot, Value outer, Value k) const {
  return slot * slot_stride_ +
         (reader_.is_k_major() ? outer * pitch_ + k * half_bytes : k * pitch_ + outer * half_bytes);
}

LaneValues PaddedOperand::fetch(Value step) const {
  const StageCode& code = reader_.code();
  LaneValues pieces;
  for (const auto& [position, guard] : reader_.sources(step)) {
    pieces.push_back(code.mapping().is_plain()
                         ? load_words({code.mapping().first_buffer}, position.forms[0], dtype_,
                                      reader_.width(), code.is_inside(position, guard))
                         : packed(code.evaluate_or_zero(position, guard), dtype_));
  }
  return pieces;
}

void PaddedOperand::stage(const LaneValues& fetched, Value slot) const {
  for (size_t i = 0; i < fetched.size(); ++i) {
    const OperandLoader::Piece& piece = reader_.pieces()[i];
    const Place place{memory_, offset(slot, piece.outer, piece.k), 1};
    if (reader_.width() == 1) {
      store_narrow(place, half_bytes, fetched[i][0], piece.is_in_tile);
    } else {
      store(place, fetched[i], piece.is_in_tile);
    }
  }
}

Factor PaddedOperand::factor(Value slot, Value first) const {
  return {memory_, offset(slot, first, 0), pitch_, reader_.is_k_major()};
}

}  // namespace ferry::core::gpu
