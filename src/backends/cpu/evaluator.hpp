#pragma once

#include <span>

#include "backends/cpu/program.hpp"
#include "backends/cpu/scratch.hpp"
#include "device/backend.hpp"

namespace ferry::core::cpu {

/// Runs a program on one thread, a tile at a time, redoing only what differs from the last tile.
class Evaluator {
 public:
  Evaluator(const Program& program, std::span<const Buffer> buffers);

  /// Computes the tile's results, stores them if the program has outputs, and returns how many
  /// lanes the tile has. `roots` has the address of each fusion root leaf's lanes.
  int64_t evaluate(int64_t tile, void* const* roots = nullptr);

  /// Valid until the next tile.
  simd::Lanes result(size_t number) const { return lanes_of(program_.results[number]); }

 private:
  simd::Lanes lanes_of(int step) const { return {values_[step], masks_[step]}; }
  int move_to(int64_t tile);
  std::byte* address(const Transfer& transfer, DType dtype) const;
  void move(const Transfer& transfer, const void* lanes, int64_t count) const;

  const Program& program_;
  std::span<const Buffer> buffers_;
  Scratch scratch_;
  // One of each for each step.
  const void** values_;
  const int64_t* masks_;
  simd::Lanes arguments_[Step::most_arguments];
  int64_t tile_ = -1;
  Shape index_;
};

}  // namespace ferry::core::cpu
