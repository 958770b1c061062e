// A thread takes whole heads, so no sum depends on the number of threads.

#include <algorithm>
#include <numeric>

#include "backends/cpu/attention/attention.hpp"
#include "backends/cpu/attention/heads.hpp"
#include "base/parallel.hpp"

namespace ferry::core::cpu {
namespace {

using Input = Attention::Input;

class Worker {
 public:
  Worker(const AttentionPlan& plan, std::span<const Buffer> buffers)
      : plan_(plan),
        problem_(plan.problem),
        scorer_(plan, buffers),
        block_keys_(std::min(key_block, problem_.keys)),
        q_(problem_.queries, problem_.features),
        of_result_(problem_.queries, problem_.value_features),
        k_(block_keys_, problem_.features),
        v_(block_keys_, problem_.value_features),
        k_transposed_(problem_.features, block_keys_),
        v_transposed_(problem_.value_features, block_keys_),
        weights_(query_block, block_keys_),
        gradients_(query_block, block_keys_),
        slopes_(1, block_keys_),
        result_(query_block, problem_.value_features),
        statistics_(query_block, 2),
        queries_(problem_.queries) {
    for (const Rows* rows : {&weights_, &gradients_}) rows->clear(query_block);
  }

  void write_gradients(int64_t first_head, int64_t end_head) {
    const Rows of_q(problem_.queries, problem_.features), of_k(block_keys_, problem_.features),
        of_v(block_keys_, problem_.value_features);
    const auto write = [&](Input input, int64_t head, int64_t first, int64_t count,
                           const Rows& rows) {
      for (int64_t row = 0; row < count && input != Input::v && !plan_.has_slopes; ++row)
        plan_.loops.scale(rows[row], problem_.features, scorer_.scale());
      scorer_.part(input).write(head, first, count, rows);
    };
    for (int64_t head = first_head; head < end_head; ++head) {
      read_queries(head);
      of_q.clear(problem_.queries);
      for (int64_t key = 0; key < problem_.keys; key += key_block) {
        const int64_t count = std::min(key_block, problem_.keys - key);
        of_k.clear(count);
        of_v.clear(count);
        for_each_block(head, key, plan_.has_slopes,
                       [&](const ScoreBlock& block) { add(block, of_q, of_k, of_v); });
        write(Input::k, head, key, count, of_k);
        write(Input::v, head, key, count, of_v);
      }
      write(Input::q, head, 0, problem_.queries, of_q);
    }
  }

  /// Adds one head's gradients of the scores to a dense matrix, which may be smaller than they are.
  void add_score_gradients(int64_t head, float* to, int64_t rows, int64_t columns) {
    read_queries(head);
    for (int64_t key = 0; key < problem_.keys; key += key_block) {
      for_each_block(head, key, false, [&](const ScoreBlock& block) {
        for (int64_t query = 0; query < block.queries; ++query) {
          float* row = to + (block.first_query + query) % rows * columns;
          int64_t column = (key + block.skipped) % columns;
          for (int64_t i = block.skipped; i < block.skipped + block.keys; ++i) {
            row[column] += gradients_[query][i];
            if (++column == columns) column = 0;
          }
        }
      });
    }
  }

 private:
  struct Query {
    float largest, reciprocal, delta;
  };

  void read_queries(int64_t head) {
    scorer_.input(Input::q).read(head, 0, problem_.queries, q_);
    scorer_.input(Input::result_gradient).read(head, 0, problem_.queries, of_result_);
    for (int64_t first = 0; first < problem_.queries; first += query_block) {
      const int64_t count = std::min(query_block, problem_.queries - first);
      scorer_.input(Input::result).read(head, first, count, result_);
      scorer_.input(Input::statistics).read(head, first, count, statistics_);
      for (int64_t row = 0; row < count; ++row) {
        const float total = statistics_[row][1];
        const float delta = std::transform_reduce(
            result_[row], result_[row] + problem_.value_features, of_result_[first + row], 0.0F);
        // A query without weights passes no gradient back, even if its result is NaN.
        queries_[first + row] = total == 0 ? Query{} : Query{statistics_[row][0], 1 / total, delta};
      }
    }
    // The result has been rounded, which shows when the values differ by little beside their size.
    if (is_half(problem_.dtype)) mend_deltas(head);
  }

  /// A query's gradients of scores add up to the error of its delta.
  void mend_deltas(int64_t head) {
    std::vector<float> errors(problem_.queries);
    for (int64_t key = 0; key < problem_.keys; key += key_block) {
      for_each_block(head, key, false, [&](const ScoreBlock& block) {
        for (int64_t query = 0; query < block.queries; ++query) {
          const float* row = gradients_[query] + block.skipped;
          errors[block.first_query + query] += std::reduce(row, row + block.keys);
        }
      });
    }
    for (int64_t query = 0; query < problem_.queries; ++query)
      queries_[query].delta += errors[query];
  }

  /// Calls `body` for each block of queries that meets these keys, with its weights and gradients.
  template <class Body>
  void for_each_block(int64_t head, int64_t key, bool applies_slopes, const Body& body) {
    const int64_t count = std::min(key_block, problem_.keys - key);
    scorer_.input(Input::k).read(head, key, count, k_);
    scorer_.input(Input::v).read(head, key, count, v_);
    k_transposed_.fill_transposed(k_, count);
    v_transposed_.fill_transposed(v_, count);
    for (int64_t query = 0; query < problem_.queries; query += query_block) {
      const ScoreBlock block = scorer_.block_at(head, query, key);
      if (block.keys == 0) continue;
      differentiate(block, applies_slopes);
      body(block);
    }
  }

  void differentiate(const ScoreBlock& block, bool applies_slopes) {
    static const simd::MapLoop times = simd::operation_loop(ScalarOp::multiply, DType::f32);
    const int64_t skipped = block.skipped, padded = block.padded_keys();
    plan_.multiply(weights_.from(0, skipped), q_.from(block.first_query),
                   k_transposed_.from(0, skipped), block.queries, padded, problem_.features, false);
    plan_.multiply(gradients_.from(0, skipped), of_result_.from(block.first_query),
                   v_transposed_.from(0, skipped), block.queries, padded, problem_.value_features,
                   false);
    for (int64_t query = 0; query < block.queries; ++query) {
      const auto [largest, reciprocal, delta] = queries_[block.first_query + query];
      float *weights = weights_[query], *gradients = gradients_[query];
      const float factor =
          scorer_.score(block, query, weights, applies_slopes ? slopes_[0] : nullptr);
      plan_.loops.exponentiate(weights + skipped, padded, factor, largest, reciprocal);
      scorer_.apply_gains(block, query, gradients);
      plan_.loops.differentiate(gradients + skipped, weights + skipped, padded, delta);
      scorer_.repeat_gains(block, weights);
      if (!applies_slopes) continue;
      const simd::Lanes factors[] = {{gradients + skipped}, {slopes_[0] + skipped}};
      times(gradients + skipped, factors, block.keys);
    }
  }

  void add(const ScoreBlock& block, const Rows& of_q, const Rows& of_k, const Rows& of_v) const {
    const int64_t skipped = block.skipped, first = block.first_query;
    plan_.multiply(of_v.from(skipped), weights_.transposed(skipped), of_result_.from(first),
                   block.keys, problem_.value_features, block.queries, true);
    plan_.multiply(of_k.from(skipped), gradients_.transposed(skipped), q_.from(first), block.keys,
                   problem_.features, block.queries, true);
    plan_.multiply(of_q.from(first), gradients_.from(0, skipped), k_.from(skipped), block.queries,
                   problem_.features, block.keys, true);
  }

  const AttentionPlan& plan_;
  const AttentionProblem& problem_;
  Scorer scorer_;
  int64_t block_keys_;
  Rows q_, of_result_, k_, v_, k_transposed_, v_transposed_;
  Rows weights_, gradients_, slopes_, result_, statistics_;
  std::vector<Query> queries_;
};

class GradientKernel final : public Runnable {
 public:
  explicit GradientKernel(const Problem& problem) : plan_(problem, true) {}

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    parallel_for(
        plan_.problem.batch.elements(), operations_of(plan_.whole) / 16,
        [&](int64_t first, int64_t last) { Worker(plan_, buffers).write_gradients(first, last); });
  }

 private:
  AttentionPlan plan_;
};

class BiasGradientKernel final : public Runnable {
 public:
  explicit BiasGradientKernel(const Problem& problem) : plan_(problem, false) {}

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    const AttentionProblem& problem = plan_.problem;
    const Shape& part = problem.parts()[0].shape();
    const int axes = problem.batch.rank();
    const int64_t rows = part[axes + 1], columns = part[axes + 2];
    const Shape own = subshape(part, 1, axes + 1);
    Shape shared = problem.batch;
    for (int axis = 0; axis < axes; ++axis) shared[axis] /= own[axis];
    const Layout heads = row_major_layout(problem.batch);
    auto* matrices = static_cast<float*>(buffers[problem.parts_buffer()].address());
    parallel_for(part[0] * own.elements(), operations_of(plan_.whole) / 16,
                 [&](int64_t first, int64_t last) {
                   Worker worker(plan_, buffers);
                   for (int64_t task = first; task < last; ++task) {
                     float* to = matrices + task * rows * columns;
                     std::fill_n(to, rows * columns, 0);
                     const int64_t head = head_position(heads, own, task % own.elements());
                     for (int64_t i = task / own.elements(); i < shared.elements(); i += part[0]) {
                       worker.add_score_gradients(head + head_position(heads, shared, i), to, rows,
                                                  columns);
                     }
                   }
                 });
  }

 private:
  AttentionPlan plan_;
};

}  // namespace

RunnablePtr attention_gradient_kernel(const Problem& problem) {
  return std::make_shared<GradientKernel>(problem);
}

RunnablePtr attention_bias_gradient_kernel(const Problem& problem) {
  return std::make_shared<BiasGradientKernel>(problem);
}

}  // namespace ferry::core::cpu
