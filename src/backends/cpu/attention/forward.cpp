#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/attention/attention.hpp"
#include "backends/cpu/attention/heads.hpp"
#include "base/parallel.hpp"

namespace ferry::core::cpu {
namespace {

using Input = Attention::Input;

/// The keys are packed again for each task, so it has many queries unless threads would be idle.
int64_t queries_in_task(const AttentionProblem& problem) {
  int64_t count = 8 * query_block;
  while (count > query_block &&
         problem.batch.elements() * ceil_div(problem.queries, count) < 2 * thread_count()) {
    count /= 2;
  }
  return count;
}

class Worker {
 public:
  Worker(const AttentionPlan& plan, std::span<const Buffer> buffers, int64_t queries)
      : plan_(plan),
        problem_(plan.problem),
        scorer_(plan, buffers),
        block_keys_(std::min(key_block, problem_.keys)),
        q_(queries, problem_.features),
        k_(block_keys_, problem_.features),
        k_transposed_(problem_.features, block_keys_),
        v_(block_keys_, problem_.value_features),
        scores_(std::min(query_block, queries), block_keys_),
        sums_(queries, problem_.value_features),
        statistics_(queries, 2) {
    scores_.clear(std::min(query_block, queries));
  }

  void attend(int64_t head, int64_t first, int64_t count) {
    scorer_.input(Input::q).read(head, first, count, q_);
    sums_.clear(count);
    statistics_.clear(count);
    for (int64_t row = 0; row < count; ++row) statistics_[row][0] = -INFINITY;
    for (int64_t key = 0; key < problem_.keys; key += key_block) {
      bool is_packed = false;
      for (int64_t row = 0; row < count; row += query_block) {
        const ScoreBlock block = scorer_.block_at(head, first + row, key);
        if (block.keys == 0) continue;
        if (!std::exchange(is_packed, true))
          pack(head, key, count > query_block ? key_block : block.skipped + block.padded_keys());
        add_block(block, row);
      }
    }
    for (int64_t row = 0; row < count; ++row) normalise(sums_[row], statistics_[row]);
    scorer_.part(0).write(head, first, count, sums_);
    if (problem_.parts().size() > 1) scorer_.part(1).write(head, first, count, statistics_);
  }

 private:
  void pack(int64_t head, int64_t first, int64_t wanted) const {
    const int64_t count = std::min(wanted, problem_.keys - first);
    scorer_.input(Input::k).read(head, first, count, k_);
    k_transposed_.fill_transposed(k_, count);
    scorer_.input(Input::v).read(head, first, count, v_);
  }

  void add_block(const ScoreBlock& block, int64_t first_row) {
    const int64_t padded = block.padded_keys();
    plan_.multiply(scores_.from(0, block.skipped), q_.from(first_row),
                   k_transposed_.from(0, block.skipped), block.queries, padded, problem_.features,
                   false);
    // Each pass is a long chain for one row, which overlaps the next row's only in a loop of its
    // own.
    float factor = 1, tops[query_block];
    for (int64_t query = 0; query < block.queries; ++query)
      factor = scorer_.score(block, query, scores_[query]);
    for (int64_t query = 0; query < block.queries; ++query)
      tops[query] = plan_.loops.largest(scores_[query] + block.skipped, padded) * factor;
    for (int64_t query = 0; query < block.queries; ++query) {
      float* row = scores_[query] + block.skipped;
      float &largest = statistics_[first_row + query][0],
            &total = statistics_[first_row + query][1];
      const float top = tops[query];
      if (top > largest && largest > -INFINITY) {
        const float shrinking = std::exp(largest - top);
        total *= shrinking;
        plan_.loops.scale(sums_[first_row + query], problem_.value_features, shrinking);
      }
      largest = std::max(largest, top);
      total += plan_.loops.exponentiate(row, padded, factor, largest == -INFINITY ? 0 : largest, 1);
      scorer_.apply_gains(block, query, scores_[query]);
    }
    plan_.multiply(sums_.from(first_row), scores_.from(0, block.skipped), v_.from(block.skipped),
                   block.queries, problem_.value_features, block.keys, true);
  }

  void normalise(float* sums, float* statistics) const {
    using enum Attention::VoidRows;
    const float total = statistics[1];
    if (statistics[0] == -INFINITY) statistics[0] = 0;
    if (problem_.void_rows == zeros_even_for_nan && !(total > 0)) {
      std::fill_n(sums, problem_.value_features, 0);
    } else if (total != 0 || problem_.void_rows == nan) {
      plan_.loops.scale(sums, problem_.value_features, 1 / total);
    }
  }

  const AttentionPlan& plan_;
  const AttentionProblem& problem_;
  Scorer scorer_;
  int64_t block_keys_;
  Rows q_, k_, k_transposed_, v_, scores_, sums_, statistics_;
};

class ForwardKernel final : public Runnable {
 public:
  explicit ForwardKernel(const Problem& problem) : plan_(problem, false) {}

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    const AttentionProblem& problem = plan_.problem;
    const int64_t count = std::min(queries_in_task(problem), problem.queries);
    const int64_t parts = ceil_div(problem.queries, count);
    parallel_for(problem.batch.elements() * parts, operations_of(plan_.whole) / 16,
                 [&](int64_t first, int64_t last) {
                   Worker worker(plan_, buffers, count);
                   for (int64_t task = first; task < last; ++task) {
                     // From both ends in turn, which evens out a causal mask's work.
                     const int64_t turn = task % parts;
                     const int64_t query =
                         (turn % 2 == 0 ? turn / 2 : parts - 1 - turn / 2) * count;
                     worker.attend(task / parts, query, std::min(count, problem.queries - query));
                   }
                 });
  }

 private:
  AttentionPlan plan_;
};

}  // namespace

RunnablePtr attention_kernel(const Problem& problem) {
  return std::make_shared<ForwardKernel>(problem);
}

}  // namespace ferry::core::cpu
