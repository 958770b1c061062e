#include <algorithm>
#include <cmath>

#include "backends/cpu/attention/attention.hpp"
#include "backends/cpu/attention/heads.hpp"
#include "base/parallel.hpp"

namespace ferry::core::cpu {
namespace {

template <class T>
T lane_of(simd::Lanes lanes, int64_t i) {
  return static_cast<const T*>(lanes.data)[i & lanes.mask];
}

class SpansKernel final : public Runnable {
 public:
  explicit SpansKernel(Problem problem)
      : whole_(std::move(problem)), offsets_(AttentionPlan::compiled(problem_.offsets())) {}

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    const int64_t blocks = ceil_div(problem_.queries, query_block);
    const int64_t tasks = problem_.batch.elements() * blocks;
    auto* spans = static_cast<int32_t*>(buffers[problem_.parts_buffer()].address());
    parallel_for(
        tasks, 2.0 * tasks * query_block * problem_.keys, [&](int64_t first, int64_t last) {
          Evaluator evaluator(offsets_, buffers);
          std::vector<float> offsets(problem_.keys);
          std::vector<uint8_t> are_plain(problem_.keys);
          for (int64_t task = first; task < last; ++task) {
            const int64_t head = task / blocks, first_query = task % blocks * query_block;
            Span span = {INT32_MAX, 0, 0, INT32_MAX};
            for (int64_t query = first_query;
                 query < std::min(first_query + query_block, problem_.queries); ++query) {
              read_row(evaluator, head * problem_.queries + query, offsets, are_plain);
              include_row(span, offsets, are_plain);
            }
            std::ranges::copy(
                span, spans + head_position(problem_.parts()[0].layout, problem_.batch, head) +
                          4 * (task % blocks));
          }
        });
  }

 private:
  using Span = std::array<int32_t, 4>;

  void read_row(Evaluator& evaluator, int64_t row, std::vector<float>& offsets,
                std::vector<uint8_t>& are_plain) const {
    const int64_t tiles = ceil_div(problem_.keys, key_block);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t count = evaluator.evaluate(row * tiles + tile);
      const simd::Lanes first = evaluator.result(0), second = evaluator.result(1);
      for (int64_t i = 0; i < count; ++i) {
        offsets[tile * key_block + i] = lane_of<float>(first, i);
        are_plain[tile * key_block + i] = lane_of<int32_t>(second, i);
      }
    }
  }

  void include_row(Span& span, const std::vector<float>& offsets,
                   const std::vector<uint8_t>& are_plain) const {
    const float top = std::ranges::max(offsets);
    const auto counts = [&](float offset) {
      return offset != -INFINITY && !(top - offset > problem_.masking_gap);
    };
    const auto plain = std::ranges::find(are_plain, 1);
    span = {std::min<int32_t>(span[0], std::ranges::find_if(offsets, counts) - offsets.begin()),
            std::max<int32_t>(
                span[1], offsets.rend() - std::find_if(offsets.rbegin(), offsets.rend(), counts)),
            std::max<int32_t>(span[2], plain - are_plain.begin()),
            std::min<int32_t>(span[3], std::find(plain, are_plain.end(), 0) - are_plain.begin())};
  }

  const Problem whole_;
  const AttentionProblem problem_{whole_};
  Program offsets_;
};

}  // namespace

RunnablePtr attention_spans_kernel(const Problem& problem) {
  return std::make_shared<SpansKernel>(problem);
}

}  // namespace ferry::core::cpu
