#pragma once

// Some convolutions make poor GEMMs as they stand, and much better ones on copies of their
// arguments that have zeros added.

#include <optional>

#include "backends/gpu/codegen/assembly.hpp"
#include "backends/gpu/codegen/loop_nest.hpp"

namespace ferry::core::gpu {

struct Restating {
  enum class Kind : uint8_t {
    /// The input's channels are padded until they can be read as vectors.
    padded,
    /// That, and a window's taps along the last axis count as further channels, so that a first
    /// layer reads a row of its window at once.
    rows,
    /// The pixels of one stride count as further channels (space to depth), which leaves a smaller
    /// window with a stride of one.
    blocks,
    /// Small groups are merged, with block-diagonal weights.
    merged,
  };

  /// Those that suit the problem.
  static std::vector<Restating> all_for(const Problem& problem);

  /// For a method's name.
  std::string suffix() const;

  Kind kind;
  int64_t groups_in_one = 1;
};

class RestatedConvolution {
 public:
  /// The problem must outlive it.
  RestatedConvolution(const Problem& problem, const Restating& restating);
  RestatedConvolution(const RestatedConvolution&) = delete;
  RestatedConvolution& operator=(const RestatedConvolution&) = delete;

  /// As they will be, to estimate by. They refer to this object.
  std::vector<Gemm> gemms() const { return gemms_in({-1, -1, -1}); }
  int64_t copied_bytes() const;
  /// Adds the kernels that make the copies, and between them whatever `add_gemms` adds.
  void add_kernels(Assembly& assembly,
                   const std::function<void(const std::vector<Gemm>&)>& add_gemms) const;

 private:
  /// From the indices of an element in one tensor, those in another, and whether there is one.
  using Lookup = std::function<Value(Values& indices)>;

  /// A dense tensor that is filled from an argument.
  struct Copy {
    size_t stage;
    Shape shape;    ///< As it lies in memory.
    Lookup lookup;  ///< From that to the argument's axes.
  };

  void pad_channels();
  void join_rows();
  void join_blocks();
  void merge_groups(int64_t count);
  void add_copy(size_t stage, const Shape& in_memory, const Layout& as_read, Lookup lookup);
  /// The weights' gradient is made whole in f32, and the epilogue then takes its part of that.
  void postpone_epilogue(Lookup lookup);
  /// `buffers` are those of the two arguments and the result, or -1 for the problem's own.
  std::vector<Gemm> gemms_in(const std::array<int, 3>& buffers) const;
  void add_epilogue(Assembly& assembly, const Region& results) const;

  const Problem& original_;
  const Convolution& given_;
  Problem problem_;
  Convolution& op_;
  std::vector<Copy> copies_;
  bool has_zero_weights_ = false;  ///< That meet real elements of the image.
  Lookup find_result_;             ///< Empty unless the epilogue is postponed.
};

}  // namespace ferry::core::gpu
