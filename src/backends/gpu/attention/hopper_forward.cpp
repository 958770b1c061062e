// Each warpgroup owns 64 queries, and keeps its weights in registers. It starts the next tile's
// scores together with this tile's sums, and takes their softmax while the sums are being made.

#include "backends/gpu/attention/hopper_walk.hpp"
#include "backends/gpu/codegen/elements.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

using Input = Attention::Input;

constexpr int signal_bytes = 2048;

struct ForwardShape {
  ForwardShape(const GpuTarget& target, const AttentionProblem& problem, bool specialises) {
    const int64_t widest = std::max(problem.features, problem.value_features);
    step = widest > 128 ? 64 : 128;
    // A third warpgroup hides more of a narrow head's softmax, unless its rows are mostly padding.
    const bool has_few_to_spare = 12 * round_up(problem.queries, 3 * warpgroup_rows) <=
                                  13 * round_up(problem.queries, 2 * warpgroup_rows);
    const bool is_light = widest <= 64 && !problem.has(Input::gain) && !problem.has(Input::cap);
    groups = is_light && (specialises ? has_few_to_spare : problem.queries >= 2048) ? 3 : 2;
    const int own = TmaTiles::bytes(problem.features, rows());
    const int streamed =
        TmaTiles::bytes(problem.features, step) + TmaTiles::bytes(problem.value_features, step);
    const int64_t room = target.shared_bytes - signal_bytes;
    own_slots = 2 * (own + streamed) <= room ? 2 : 1;
    slots = static_cast<int>(std::min<int64_t>(4, (room - own_slots * own) / streamed));
  }

  int rows() const { return groups * warpgroup_rows; }

  int groups, step, own_slots, slots;
};

class ForwardKernel {
 public:
  ForwardKernel(const AttentionProblem& problem, const ForwardShape& shape)
      : problem_(problem),
        shape_(shape),
        q_(problem, Input::q, shape.rows(), shape.own_slots),
        k_(problem, Input::k, shape.step, shape.slots),
        v_(problem, Input::v, shape.step, shape.slots),
        keys_(shape.slots, shape.groups * warps_in_group),
        values_(shape.slots, shape.groups * warps_in_group),
        scores_(problem, ScoreCode::Walk::forward),
        queue_(problem, HeadRange(problem.batch), scores_,
               {shape.rows(), shape.step, shape.own_slots, shape.groups,
                2 * problem.keys * (problem.features + problem.value_features)}),
        writer_(problem) {}

  void print() const {
    queue_.print([&](const Item& item) { load(item); }, [&](const Item& item) { multiply(item); });
  }

 private:
  using Item = WorkQueue::Item;

  Value group() const { return queue_.warp() / warps_in_group; }

  void load(const Item& item) const {
    q_.copy(item.batch, item.first_own, item.slot, queue_.expect(item, q_.bytes()));
    loop(item.span.first, item.span.end, 1, [&](Value number) {
      const Value step = item.steps_before + number - item.span.first;
      for (const auto& [tiles, ring] : {std::pair(&k_, &keys_), std::pair(&v_, &values_)}) {
        ring->wait_until_free(step);
        tiles->copy(item.batch, number * shape_.step, ring->slot(step),
                    ring->expect(step, tiles->bytes()));
      }
    });
  }

  void multiply(const Item& item) const {
    const OnlineSoftmax softmax;
    const Variables sums = new_sums(round_up(problem_.value_features, slab));
    const Value first_query = item.first_own + queue_.warp() * slab;
    const auto tile_at = [&](Value number) {
      return ScoreTile{item.batch, first_query, number * shape_.step, item.span};
    };
    const auto start_scores = [&](Value step) {
      return q_.start_products(item.slot, group() * warpgroup_rows, k_, keys_.slot(step));
    };
    const auto weigh = [&](const Variables& scores, Value number) {
      Values shrinking = softmax.weigh(scores, scores_.score(scores, tile_at(number)).factor);
      const Values gains = scores_.gains(tile_at(number), scores.size());
      if (!gains.empty()) scores.set(times(scores.registers(), gains));
      return shrinking;
    };

    keys_.wait_until_filled(item.steps_before);
    const Variables first_scores = start_scores(item.steps_before);
    wait_for_warpgroup_products(0);
    keys_.release(item.steps_before);
    weigh(first_scores, item.span.first);
    const Variables weights(packed(first_scores.registers(), problem_.dtype));
    const auto start_sums = [&](Value step) {
      values_.wait_until_filled(step);
      v_.start_weighted_sums(sums, weights.registers(), values_.slot(step));
    };
    loop(item.span.first + 1, item.span.end, 1, [&](Value number) {
      const Value step = item.steps_before + number - item.span.first;
      keys_.wait_until_filled(step);
      const Variables scores = start_scores(step);
      start_sums(step - 1);
      wait_for_warpgroup_products(1);
      keys_.release(step);
      const Values shrinking = weigh(scores, number);
      wait_for_warpgroup_products(0);
      values_.release(step - 1);
      rescale(sums, shrinking);
      weights.set(packed(scores.registers(), problem_.dtype));
    });
    queue_.release(item);
    const Value last = item.steps_before + item.span.end - item.span.first - 1;
    start_sums(last);
    const LaneValues statistics = softmax.statistics();
    wait_for_warpgroup_products(0);
    values_.release(last);
    writer_.write(item.batch, first_query, sums.registers(), statistics);
  }

  const AttentionProblem& problem_;
  const ForwardShape& shape_;
  TmaTiles q_, k_, v_;
  Ring keys_, values_;
  ScoreCode scores_;
  WorkQueue queue_;
  ResultWriter writer_;
};

}  // namespace

bool suits_hopper_forward(const Assembly& assembly, const AttentionProblem& problem) {
  const auto can_read = [&](Input input) { return TmaTiles::can_read(problem, input); };
  const int64_t items = problem.batch.elements() * ceil_div(problem.queries, 2 * warpgroup_rows);
  const bool wants_split_keys =
      8 * items <= assembly.target().multiprocessors && problem.keys >= 2048;
  return fills_hopper_tiles(assembly, problem) && !wants_split_keys && can_read(Input::q) &&
         can_read(Input::k) && can_read(Input::v);
}

void add_hopper_forward(Assembly& assembly, const AttentionProblem& problem) {
  const ForwardShape shape(assembly.target(), problem, assembly.specialises());
  assembly.add_kernel(
      "hopper_attention",
      WorkQueue::blocks(assembly.target(), HeadRange(problem.batch), problem.queries, shape.rows()),
      (shape.groups + 1) * warpgroup_threads, [&] { ForwardKernel(problem, shape).print(); });
}

}  // namespace ferry::core::gpu
