#pragma once

// How threads go over the elements of an elementwise stage. Each takes a vector along the output's
// innermost loop. Where an input runs along other loops, as in a transpose or a channel shuffle, it
// takes a patch over those too, and so reads vectors and writes vectors.

#include "backends/gpu/codegen/assembly.hpp"
#include "backends/gpu/codegen/stage_code.hpp"

namespace ferry::core::gpu {

class Sweep {
 public:
  /// The shape's axes are merged, and in the order in which the first output lies.
  Sweep(const Assembly& assembly, Mapping mapping, const Shape& shape, int most_lanes = 8);

  int64_t blocks() const;
  /// For all the threads of one of those blocks.
  void print(Value block) const;

 private:
  using Offset = std::vector<int64_t>;
  /// Elements of a patch that lie side by side in one operand.
  using Run = std::vector<size_t>;

  bool try_patches(int vector_bytes);
  /// The longest that are aligned and cover the patch.
  std::vector<Run> runs_of(size_t operand) const;
  std::vector<StageCode::Fetched> fetch_patch(const StageCode& code, const Position& corner,
                                              Value guard) const;
  void write(const StageCode& code, const Position& corner, Value guard,
             const std::vector<StageCode::Fetched>& fetched) const;
  Position moved(const StageCode& code, const Position& corner, size_t element) const;

  Mapping mapping_;
  std::vector<int64_t> sizes_, extents_;
  Lanes lanes_;
  std::vector<Offset> patch_;  ///< Empty if the lanes are all that a thread takes.
  int threads_;
  int64_t items_;
  /// Items of few bytes are taken several at a time, to have enough loads in flight.
  int rounds_ = 1;
  /// All of a thread's items are at one place along the last loop.
  bool keeps_columns_ = false;
};

}  // namespace ferry::core::gpu
