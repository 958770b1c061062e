// Flash attention: an online softmax keeps the scores in registers. A block owns some queries and
// walks through the keys, rescaling its sums whenever it meets a larger score. The gradient of q is
// found in the same way, which also leaves each query's statistics. With those a second kernel,
// whose blocks own keys and walk through the queries, finds the gradients of k and v. So no sum
// needs atomics.

#include "backends/gpu/attention/flash_attention.hpp"

#include <cmath>
#include <numbers>

#include "backends/gpu/attention/head_tile.hpp"
#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/language/math.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

enum Argument : uint8_t { q, k, v, result, gradient };

constexpr int slab = HeadTile::slab;
constexpr int slots = 3;
/// A query's largest score, the reciprocal of its weights' sum, and its result times its gradient.
constexpr int statistics_bytes = 16;

bool is_backward(const Problem& problem) {
  return std::get<Composite>(problem.root).name == "attention gradient";
}

/// A warp owns one slab of rows. Emulation is slow to compile, and gets the least that there can
/// be.
int warps_in_block(const GpuTarget& target) { return target.emulates_mma ? 1 : 4; }
int rows_in_step(const GpuTarget& target) { return target.emulates_mma ? slab : 2 * slab; }

Value zero() { return convert(0, Type::f32); }

// A lane has two rows of a warp's sums, and two of every eight columns.

int half_of(size_t sum) { return static_cast<int>(sum % 4 / 2); }
int column_of(size_t sum) { return static_cast<int>(sum / 4 * 8 + sum % 2); }

Value larger(Value a, Value b) { return select(a < b, b, a); }
Value added(Value a, Value b) { return a + b; }

/// Over the four lanes that share a row.
Value across_row(Value own, Value (*merge)(Value, Value)) {
  for (const int bits : {1, 2}) own = merge(own, exchanged(own, bits));
  return own;
}

/// One block's walk, over the rows of the two tiles that it streams.
class Walk {
 public:
  Walk(const Problem& problem, Argument own, Argument other)
      : problem_(problem),
        op_(std::get<Composite>(problem.root)),
        owns_queries_(own == q),
        own_length_(size(problem.prologues[own].shape[2])),
        other_length_(size(problem.prologues[other].shape[2])),
        lane_(thread_index() % warp_threads),
        warp_row_(thread_index() / warp_threads * slab),
        factor_(Kernel::current().parameter(
            convert(op_.attributes[0] * std::numbers::log2e, Type::f32))) {
    const Shape& shape = problem.prologues[own].shape;
    const Values place =
        unravel(block_index(), {1, size(shape[1]), tile_count(ceil_div(shape[2], block_rows()))});
    head_ = {place[0], place[1]};
    first_ = place[2] * block_rows();
  }

  int feature_slabs() const {
    return static_cast<int>(ceil_div(problem_.prologues[q].shape[3], slab));
  }
  Value own_row(int half) const { return first_ + warp_row_ + lane_ / 4 + 8 * half; }
  Value other_row(Value first, size_t sum) const { return first + lane_ % 4 * 2 + column_of(sum); }
  Value scale() const { return Kernel::current().parameter(convert(op_.attributes[0], Type::f32)); }

  /// The warp's own rows of each argument, as left factors: by argument, then by slab of features.
  std::vector<LaneValues> own_rows(std::initializer_list<Argument> arguments) const {
    std::vector<HeadTile> tiles;
    for (const Argument argument : arguments)
      tiles.emplace_back(problem_, argument, block_rows(), 1).fetch(head_, first_, 0);
    commit_copies();
    wait_for_copies(0);
    barrier();
    std::vector<LaneValues> words(tiles.size());
    for (size_t tile = 0; tile < tiles.size(); ++tile) {
      for (int features = 0; features < feature_slabs(); ++features)
        words[tile].push_back(tiles[tile].as_left(warp_row_, features));
    }
    return words;
  }

  /// Starts to fetch the first steps, so that they are on their way with the block's own rows.
  void stream(Argument first, Argument second) {
    for (const Argument argument : {first, second})
      streamed.emplace_back(problem_, argument, step_rows(), slots);
    for (int step = 0; step < slots - 1; ++step) fetch(step);
  }

  void for_each_step(const std::function<void(Value first_row, Value slot)>& body) const {
    loop(0, (other_length_ + (step_rows() - 1)) / step_rows(), 1, [&](Value step) {
      wait_for_copies(slots - 2);
      barrier();
      fetch(step + (slots - 1));
      const Value has_rows = are_warps_emulated() ? Value(true) : first_ + warp_row_ < own_length_;
      when(has_rows, [&] { body(step * step_rows(), convert(step, Type::i32) % slots); });
    });
    wait_for_copies(0);
  }

  /// The own rows times the streamed ones.
  Values products(const LaneValues& own, const HeadTile& other, Value slot) const {
    const Variables sums(Values(step_rows() / 2, zero()));
    for (int features = 0; features < feature_slabs(); ++features) {
      multiply_in_warp(sums, own[features], other.as_columns(slot, features), dtype());
    }
    return sums.get();
  }

  /// Adds the streamed rows, in these proportions, to each own row.
  void add_weighted(const Variables& sums, const Values& weights, const HeadTile& other,
                    Value slot) const {
    for (int rows = 0; rows < step_rows() / slab; ++rows) {
      const auto first = weights.begin() + 8 * rows;
      multiply_in_warp(sums, packed({first, first + 8}, dtype()), other.as_k(slot, rows), dtype());
    }
  }

  /// In powers of two, and -infinity past the end.
  Values scores(const LaneValues& own, Value first, Value slot) const {
    Values all = products(own, streamed[0], slot);
    const bool has_offsets = problem_.prologues.size() > op_.plain_inputs;
    const Mapping mapping = prologue_mapping(problem_, has_offsets ? op_.plain_inputs : 0);
    std::optional<StageCode> offsets;
    if (has_offsets) offsets.emplace(mapping, Lanes());
    for (size_t i = 0; i < all.size(); ++i) {
      const Value ours = own_row(half_of(i));
      const Value theirs = other_row(first, i);
      Value counts = theirs < other_length_;
      all[i] = all[i] * factor_;
      if (offsets) {
        const Position place = offsets->at(
            {head_[0], head_[1], owns_queries_ ? ours : theirs, owns_queries_ ? theirs : ours});
        const Value offset = offsets->evaluate(place, counts & (ours < own_length_))[0][0];
        counts = counts & (offset != -INFINITY);
        // The lowest number, which people mask with, must not overflow into -infinity.
        all[i] = fma(select(offset < -1e38, -1e38, offset), std::numbers::log2e, all[i]);
      }
      all[i] = select(counts, all[i], -INFINITY);
    }
    return all;
  }

  Variables new_sums() const { return Variables(Values(feature_slabs() * slab / 2, zero())); }

  /// `factors` has one for each of the lane's two rows.
  void write(const Variables& sums, const Values& factors, Argument part) const {
    const Mapping mapping = epilogue_mapping(problem_);
    const StageCode code(mapping, {problem_.epilogue.shape.rank() - 1, 2});
    const Values values = sums.get();
    for (size_t i = 0; i < values.size() && column_of(i) < problem_.prologues[q].shape[3]; i += 2) {
      Values indices = {head_[0], head_[1], own_row(half_of(i)), other_row(0, i)};
      if (is_backward(problem_)) indices.insert(indices.begin() + 3, static_cast<int>(part));
      const Value& factor = factors[half_of(i)];
      code.write(code.at(indices), indices[2] < own_length_,
                 {{values[i] * factor, values[i + 1] * factor}});
    }
  }

  Place statistics_of(const Region& statistics, Value query) const {
    const Value queries = owns_queries_ ? own_length_ : other_length_;
    return {statistics,
            (block_index() / ((own_length_ + (block_rows() - 1)) / block_rows())) * queries + query,
            statistics_bytes};
  }
  Value is_query(Value row) const { return row < (owns_queries_ ? own_length_ : other_length_); }
  DType dtype() const { return problem_.prologues[q].expr.dtype(); }

  std::vector<HeadTile> streamed;

 private:
  static int block_rows() { return warps_in_block(Kernel::current().target()) * slab; }
  static int step_rows() { return rows_in_step(Kernel::current().target()); }

  void fetch(Value step) const {
    for (const HeadTile& tile : streamed)
      tile.fetch(head_, step * step_rows(), convert(step, Type::i32) % slots);
    commit_copies();
  }

  const Problem& problem_;
  const Composite& op_;
  bool owns_queries_;
  Value own_length_, other_length_, lane_, warp_row_, factor_, first_;
  Values head_;
};

/// A softmax of the lane's two rows, taken a few scores at a time.
class RunningSoftmax {
 public:
  /// The scores' weights, relative to the largest score so far. `sums` follows any change in that.
  Values weights(Values scores, const Variables& sums) const {
    const Values before = largest_.get();
    Values largest = before;
    for (size_t i = 0; i < scores.size(); ++i)
      largest[half_of(i)] = larger(largest[half_of(i)], scores[i]);
    for (Value& one : largest) one = across_row(one, larger);
    largest_.set(largest);

    const Values references = {reference(0), reference(1)};
    const Values shrinking = {exp2(before[0] - references[0]), exp2(before[1] - references[1])};
    for (const Variables* stale : {&sums, &totals_}) {
      Values values = stale->get();
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = values[i] * shrinking[stale == &sums ? half_of(i) : i];
      stale->set(values);
    }
    Values totals = totals_.get();
    for (size_t i = 0; i < scores.size(); ++i) {
      scores[i] = exp2(scores[i] - references[half_of(i)]);
      totals[half_of(i)] = totals[half_of(i)] + scores[i];
    }
    totals_.set(totals);
    return scores;
  }

  /// What the weights are relative to.
  Value reference(int half) const {
    const Value largest = largest_.get()[half];
    return select(largest == -INFINITY, 0, largest);
  }

  /// Of each row's weights' sum, or zero if all its keys were masked.
  Values reciprocals() const {
    Values all = totals_.get();
    for (Value& total : all) {
      total = across_row(total, added);
      total = select(total == 0, 0, 1.0 / total);
    }
    return all;
  }

 private:
  Variables largest_{Values(2, convert(-INFINITY, Type::f32))};
  Variables totals_{Values(2, zero())};
};

void print_forward(const Problem& problem) {
  Walk walk(problem, q, k);
  walk.stream(k, v);
  const LaneValues queries = walk.own_rows({q})[0];
  const RunningSoftmax softmax;
  const Variables sums = walk.new_sums();
  walk.for_each_step([&](Value first, Value slot) {
    walk.add_weighted(sums, softmax.weights(walk.scores(queries, first, slot), sums),
                      walk.streamed[1], slot);
  });
  walk.write(sums, softmax.reciprocals(), q);
}

/// Of the lane's two rows of two left factors.
Values dot_products(const LaneValues& a, const LaneValues& b, DType dtype) {
  Values dots(2, zero());
  for (size_t features = 0; features < a.size(); ++features) {
    const Values first = unpacked(a[features], dtype, 8);
    const Values second = unpacked(b[features], dtype, 8);
    for (size_t i = 0; i < first.size(); ++i)
      dots[half_of(i)] = fma(first[i], second[i], dots[half_of(i)]);
  }
  return {across_row(dots[0], added), across_row(dots[1], added)};
}

void print_query_gradient(const Problem& problem, const Region& statistics) {
  Walk walk(problem, q, k);
  walk.stream(k, v);
  const std::vector<LaneValues> own = walk.own_rows({q, gradient, result});
  const Values dots = dot_products(own[1], own[2], walk.dtype());
  const RunningSoftmax softmax;
  const Variables sums = walk.new_sums();
  walk.for_each_step([&](Value first, Value slot) {
    Values weights = softmax.weights(walk.scores(own[0], first, slot), sums);
    const Values of_weights = walk.products(own[1], walk.streamed[1], slot);
    for (size_t i = 0; i < weights.size(); ++i)
      weights[i] = weights[i] * (of_weights[i] - dots[half_of(i)]);
    walk.add_weighted(sums, weights, walk.streamed[0], slot);
  });
  const Values reciprocals = softmax.reciprocals();
  walk.write(sums, {reciprocals[0] * walk.scale(), reciprocals[1] * walk.scale()}, q);
  for (const int half : {0, 1}) {
    const Value row = walk.own_row(half);
    store(walk.statistics_of(statistics, row),
          {softmax.reference(half), reciprocals[half], dots[half], zero()},
          walk.is_query(row) & (thread_index() % 4 == 0));
  }
}

void print_key_gradients(const Problem& problem, const Region& statistics) {
  Walk walk(problem, k, q);
  walk.stream(q, gradient);
  const std::vector<LaneValues> own = walk.own_rows({k, v});
  const Variables of_keys = walk.new_sums();
  const Variables of_values = walk.new_sums();
  walk.for_each_step([&](Value first, Value slot) {
    LaneValues known(rows_in_step(Kernel::current().target()) / 2);
    for (size_t i = 0; i < known.size(); ++i) {
      const Value query = walk.other_row(first, i);
      known[i] = half_of(i) == 1 ? known[i - 2]
                                 : load(walk.statistics_of(statistics, query), Type::f32, 4,
                                        walk.is_query(query));
    }
    Values weights = walk.scores(own[0], first, slot);
    Values of_scores = walk.products(own[1], walk.streamed[1], slot);
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i] = exp2(weights[i] - known[i][0]) * known[i][1];
      of_scores[i] = weights[i] * (of_scores[i] - known[i][2]);
    }
    walk.add_weighted(of_values, weights, walk.streamed[1], slot);
    walk.add_weighted(of_keys, of_scores, walk.streamed[0], slot);
  });
  walk.write(of_keys, Values(2, walk.scale()), k);
  walk.write(of_values, Values(2, 1.0), v);
}

}  // namespace

bool takes_attention(const GpuTarget& target, const Problem& problem) {
  const auto features_of = [&](Argument argument) {
    const Shape& shape = problem.prologues[argument].shape;
    return shape[shape.rank() - 1];
  };
  const DType dtype = problem.prologues[q].expr.dtype();
  const int64_t features = features_of(q);
  if (features_of(v) != features || problem.prologues[v].expr.dtype() != dtype) return false;
  const int64_t rows = 3 * warps_in_block(target) * slab + 2 * slots * rows_in_step(target);
  return (target.has_mma || target.emulates_mma) && is_f16_or_bf16(dtype) && features % 8 == 0 &&
         features <= 128 && rows * (2 * round_up(features, slab) + 16) <= target.shared_bytes;
}

void add_attention(Assembly& assembly, const Problem& problem) {
  const int warps = warps_in_block(assembly.target());
  const auto add = [&](const char* name, Argument own, const std::function<void()>& body) {
    const Shape& shape = problem.prologues[own].shape;
    assembly.add_kernel(name, shape[0] * shape[1] * ceil_div(shape[2], warps * slab),
                        warps * warp_threads, body);
  };
  if (!is_backward(problem)) return add("attention", q, [&] { print_forward(problem); });
  const Region statistics =
      assembly.scratch(subshape(problem.prologues[q].shape, 0, 3).elements() * statistics_bytes);
  add("attention_query_gradient", q, [&] { print_query_gradient(problem, statistics); });
  add("attention_key_gradients", k, [&] { print_key_gradients(problem, statistics); });
}

}  // namespace ferry::core::gpu
