#pragma once

// Seeded problems for testing kernels, and the check of a device's candidates against them.

#include <random>
#include <string>
#include <vector>

#include "device/candidate.hpp"

namespace ferry::core::problems {

/// What an input's buffer is filled with.
enum class Values : uint8_t {
  small,        ///< Integers from -2 to 2: many ties, and sums that are exact in any order.
  some_nan,     ///< Those, with a NaN or an infinity now and then.
  rare_nan,     ///< The same, so seldom that most of a convolution's windows have none.
  taps,         ///< Integers from 0 to 3.
  shifts,       ///< Integers from 0 to 31.
  wide,         ///< Integers from 2049 to 2051, which TF32 cannot hold.
  clustered,    ///< Reals from 30000 to 30004.
  edges,        ///< The edge values in turn, then numbers of every magnitude.
  other_edges,  ///< Likewise, in an order that makes every pair with `edges`.
};

/// Enough elements for every pair of edge values, and as many random ones again.
constexpr int64_t edge_elements = 5003;

/// A floating result may be off by `epsilons` * its dtype's epsilon * max(|result|, `floor`).
struct Tolerance {
  double epsilons = 0;
  double floor = 0;
  bool signed_zeros = false;
};

struct Case {
  std::string name;
  Problem problem;
  std::vector<Values> values;  ///< For each input, in the buffers' order.
  Tolerance tolerance;
  int overwritten_input = -1;  ///< The buffer that the first output shares, if any.
  bool is_large = false;       ///< It is there to fill a real GPU.
};

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  int64_t between(int64_t low, int64_t high) { return low + bits() % (high - low + 1); }
  double unit() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  bool one_in(int64_t n) { return between(1, n) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

  Shape shape(int rank, int64_t most_elements);
  /// Dense, with the axes in any order.
  Layout permuted(const Shape& shape);
  /// Also with gaps, reversed axes and an odd offset.
  Layout scattered(const Shape& shape);
  /// Either of those, perhaps with broadcast axes.
  Layout readable(const Shape& shape);

 private:
  std::mt19937_64 engine_;
};

/// Builds a Case one stage at a time: the loads in order, then the store.
class Draft : public ExprBuilder {
 public:
  Term read(DType dtype, const Layout& layout, Values values = Values::small);
  Term count(const Layout& layout);
  /// Makes what was read since the last stage a prologue.
  void load(const Shape& shape, const std::vector<Term>& results);
  /// Ends with the epilogue. The last layout serves all the remaining results.
  Case store(std::string name, FusionRoot root, const std::vector<Term>& results,
             const std::vector<Layout>& layouts, Tolerance tolerance = {});

  Term plus(Term a, Term b) { return apply(ScalarOp::add, a, b); }
  Term times(Term a, Term b) { return apply(ScalarOp::multiply, a, b); }
  Term relu6(Term x);

 private:
  Stage take_stage(const Shape& shape, const std::vector<Term>& results);

  Case case_;
  std::vector<Operand> inputs_;
};

Layout channels_last(const Shape& shape);
/// One value for each channel, broadcast to `shape`.
Layout per_channel(const Shape& shape);

std::vector<Case> scalar_op_cases();
std::vector<Case> layout_cases();
/// Maps in which a thread takes more than a vector, as when input and output run along different
/// axes.
std::vector<Case> transposing_cases();
std::vector<Case> reduction_cases();
std::vector<Case> fold_cases();
std::vector<Case> matmul_cases();
std::vector<Case> convolution_cases();

/// Layers and matrices whose sizes leave a tail in every tile, in the dtypes of tensor cores.
/// `half` is that of most of them.
std::vector<Case> tensor_core_cases(DType half = DType::bf16);
std::vector<Case> side_reduction_cases(DType half = DType::bf16);
/// Those whose factors Hopper's TMA can read.
std::vector<Case> tma_cases();
/// Matmuls whose epilogues cut the rows and the columns into more axes, and read partners.
std::vector<Case> partner_cases(DType half = DType::bf16);
std::vector<Case> depthwise_cases();
/// Depthwise ones, some of which gather each sample's means.
std::vector<Case> large_window_cases();
/// Some have infinities, which must stay within their groups and their windows.
std::vector<Case> small_group_cases(DType half = DType::bf16);
std::vector<Case> first_layer_cases();

/// Runs each candidate that takes the case, by default the device's, and returns what they got
/// wrong.
std::vector<std::string> faults_of(Backend& device, const Case& test, const Demands& demands,
                                   std::vector<Candidate> candidates = {});

}  // namespace ferry::core::problems
