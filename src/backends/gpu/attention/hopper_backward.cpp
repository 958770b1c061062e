// Two warpgroups own 64 keys each, and walk through the queries with the gradients of k and v in
// registers. They leave the scores' gradients in shared memory, and each multiplies a half of those
// by the keys, for the gradient of q. That product runs one step late, so that neither warpgroup
// waits for the other. Its results are added, as they lie in the registers, to f32 sums in memory,
// which a last kernel puts in order.

#include "backends/gpu/attention/hopper_walk.hpp"
#include "backends/gpu/codegen/elements.hpp"
#include "base/arithmetic.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

using Input = Attention::Input;

constexpr int groups = 2, warps = groups * warps_in_group, own_rows = groups * warpgroup_rows;
constexpr int signal_bytes = 1024, gradient_slots = 2;
/// More heads than have room for their sums in this take turns, in several launches.
constexpr int64_t most_sum_bytes = 52 << 20;
/// A warp's sums for the gradient of q, in pieces of four for each lane.
constexpr int pieces = panel_features / 8, warp_bytes = pieces * warp_threads * 16;

struct BackwardShape {
  BackwardShape(const GpuTarget& target, const AttentionProblem& problem) {
    const bool is_light = std::max(problem.features, problem.value_features) <= panel_features &&
                          !problem.has_slopes() && !problem.has(Input::gain);
    step = is_light ? 128 : 64;
    const auto both = [&](int rows) {
      return TmaTiles::bytes(problem.features, rows) +
             TmaTiles::bytes(problem.value_features, rows);
    };
    int64_t room = target.shared_bytes - signal_bytes - both(own_rows) -
                   gradient_slots * gradient_bytes() - warps * warp_bytes;
    const int streamed = both(step) + table_bytes();
    own_slots = room >= both(own_rows) + 2 * streamed ? 2 : 1;
    room -= (own_slots - 1) * both(own_rows);
    slots = static_cast<int>(std::min<int64_t>(4, room / streamed));
  }

  int gradient_bytes() const { return TmaTiles::bytes(step, own_rows); }
  int table_bytes() const { return step / warpgroup_rows * QueryTable::block_bytes; }

  int step, own_slots, slots;
};

/// The sums are [heads, blocks of 64 queries, panels, warps, pieces, lanes, 4].
Place place_of_sums(const AttentionProblem& problem, const Region& sums, Value query_block,
                    Value panel, Value warp) {
  const Value tile = query_block * panels_of(problem.features) + panel;
  return {sums, (tile * warps_in_group + warp) * (warp_bytes / 16), 16};
}

Place piece_at(const Place& first, int piece) {
  return {{first.region.buffer, first.region.start + piece * warp_threads * 16},
          first.index + thread_index() % warp_threads,
          16};
}

class BackwardKernel {
 public:
  BackwardKernel(const AttentionProblem& problem, const HeadRange& heads,
                 const BackwardShape& shape, const Region& table, const Region& query_sums)
      : problem_(problem),
        shape_(shape),
        table_(table),
        query_sums_(query_sums),
        k_(problem, Input::k, own_rows, shape.own_slots),
        v_(problem, Input::v, own_rows, shape.own_slots),
        q_(problem, Input::q, shape.step, shape.slots),
        of_result_(problem, Input::result_gradient, shape.step, shape.slots),
        gradients_(Kernel::current().allocate_shared(gradient_slots * shape.gradient_bytes())),
        staging_(Kernel::current().allocate_shared(warps * warp_bytes)),
        tables_(Kernel::current().allocate_shared(shape.slots * shape.table_bytes())),
        queries_(shape.slots, warps),
        written_(gradient_slots, warps),
        read_(gradient_slots, warps),
        scores_(problem, ScoreCode::Walk::backward_over_queries),
        queue_(problem, heads, scores_,
               {own_rows, shape.step, shape.own_slots, groups,
                problem.queries * (6 * problem.features + 2 * problem.value_features)}),
        query_blocks_(tile_count(QueryTable::padded_queries(problem) / warpgroup_rows)),
        of_k_(HeadRows::of_part(problem, Input::k)),
        of_v_(HeadRows::of_part(problem, Input::v)) {}

  void print() const {
    queue_.print([&](const Item& item) { load_item(item); },
                 [&](const Item& item) { multiply(item); }, [] { wait_for_stores(0); });
  }

 private:
  using Item = WorkQueue::Item;

  Value group() const { return queue_.warp() / warps_in_group; }
  static Value leads_warp() { return thread_index() % warp_threads == 0; }
  static Value step_at(const Item& item, Value number) {
    return item.steps_before + number - item.span.first;
  }
  Value query_block(const Item& item, Value number) const {
    return item.head * query_blocks_ + number * (shape_.step / warpgroup_rows);
  }

  void load_item(const Item& item) const {
    const Place own = queue_.expect(item, k_.bytes() + v_.bytes());
    for (const TmaTiles* tiles : {&k_, &v_})
      tiles->copy(item.batch, item.first_own, item.slot, own);
    loop(item.span.first, item.span.end, 1, [&](Value number) {
      const Value step = step_at(item, number), slot = queries_.slot(step);
      queries_.wait_until_free(step);
      const Place signal =
          queries_.expect(step, q_.bytes() + of_result_.bytes() + shape_.table_bytes());
      for (const TmaTiles* tiles : {&q_, &of_result_})
        tiles->copy(item.batch, number * shape_.step, slot, signal);
      copy_bytes({tables_, slot, shape_.table_bytes()},
                 {table_, query_block(item, number), QueryTable::block_bytes}, shape_.table_bytes(),
                 signal);
    });
  }

  void multiply(const Item& item) const {
    const Variables k_sums = new_sums(round_up(problem_.features, slab));
    const Variables v_sums = new_sums(round_up(problem_.value_features, slab));
    loop(item.span.first, item.span.end, 1, [&](Value number) {
      start_step(item, number, k_sums, v_sums);
      wait_for_warpgroup_products(0);
      queries_.release(step_at(item, number));
      when(number > item.span.first, [&] { add_query_sums(item, number - 1); });
    });
    add_query_sums(item, item.span.end - 1);
    queue_.release(item);

    const Value first_key = item.first_own + queue_.warp() * slab;
    rescale(k_sums, Values(2, scores_.gradient_factor()));
    of_k_.write_sums(item.batch, first_key, k_sums.get());
    of_v_.write_sums(item.batch, first_key, v_sums.get());
  }

  /// Makes one step's weights and their gradients, and starts to add to the two sums.
  void start_step(const Item& item, Value number, const Variables& k_sums,
                  const Variables& v_sums) const {
    const Value step = step_at(item, number), slot = queries_.slot(step);
    const Value first_row = group() * warpgroup_rows, in_tables = slot * shape_.step;
    queries_.wait_until_filled(step);
    const Variables weights = k_.start_products(item.slot, first_row, q_, slot);
    const Variables of_weights = v_.start_products(item.slot, first_row, of_result_, slot);
    const int each = shape_.step / warp_threads;
    Value largest = zero();
    for (const Value& one :
         load(QueryTable::place(tables_, in_tables + thread_index() % warp_threads * each,
                                QueryTable::largest),
              Type::f32, each)) {
      largest = larger(largest, abs(one));
    }
    const Value may_be_large = holds_in_any_lane(is_large(largest));
    const QueryFields fields = fields_of_columns(tables_, in_tables, weights.size());
    const ScoreTile tile{item.batch, item.first_own + queue_.warp() * slab, number * shape_.step,
                         item.span};
    wait_for_warpgroup_products(1);
    const auto [factor, slopes] = scores_.score(weights, tile);
    restore_weights(weights, factor, fields, may_be_large);
    wait_for_warpgroup_products(0);
    const Values gains = scores_.gains(tile, weights.size());
    const Values of_products =
        packed(times(times(differences_of(of_weights.get(), gains, fields), weights.get()), slopes),
               problem_.dtype);
    const Values words = packed(times(weights.get(), gains), problem_.dtype);
    of_result_.start_weighted_sums(v_sums, words, slot);
    q_.start_weighted_sums(k_sums, of_products, slot);
    share(step, of_products);
  }

  /// Each key's line in shared memory has 64 queries, swizzled as TMA would have them.
  void share(Value step, const Values& words) const {
    read_.wait(step % 2, step / 2 - 1);
    const Value lane = thread_index() % warp_threads;
    const Value line =
        step % 2 * shape_.gradient_bytes() + (queue_.warp() * slab + lane % 16) * line_bytes;
    for (int query = 0; query < shape_.step; query += slab) {
      const Value piece = (lane / 16 + query % panel_features / 8) ^ (lane % 8);
      const int panel = query / panel_features * own_rows * line_bytes;
      const auto first = words.begin() + query / 4;
      store_matrices({{gradients_.buffer, gradients_.start + panel}, line + piece * 16, 1},
                     {first, first + 4});
    }
    publish_to_warpgroups();
    warp_barrier();
    when(leads_warp(), [&] { written_.arrive(step % 2); });
  }

  // The warpgroups divide that product by its queries, or else by its features, or else by its
  // keys.

  bool divides_queries() const { return shape_.step > warpgroup_rows; }
  bool divides_features() const { return problem_.features > panel_features; }

  Variables start_query_sums(const Item& item, Value number) const {
    const Value step = step_at(item, number);
    const bool divides_keys = !divides_queries() && !divides_features();
    const Value first_key = divides_keys ? group() * warpgroup_rows : 0;
    const Value first_line = divides_queries() ? group() * own_rows : first_key;
    Variables sums = Variables::unset(panel_features / 2, Type::f32);
    written_.wait(step % 2, step / 2);
    begin_warpgroup_products();
    for (int key = 0; key < (divides_keys ? warpgroup_rows : own_rows); key += slab) {
      const SharedMatrix gradients{{{gradients_.buffer, gradients_.start + key * line_bytes},
                                    step % 2 * shape_.gradient_bytes() + first_line * line_bytes,
                                    1},
                                   line_bytes,
                                   own_rows * line_bytes,
                                   false};
      multiply_in_warpgroup(
          sums.registers(), gradients,
          k_.along_rows(item.slot, first_key + key, divides_features() ? group() : 0),
          problem_.dtype, key > 0);
    }
    commit_warpgroup_products();
    return sums;
  }

  void add_query_sums(const Item& item, Value number) const {
    const Variables sums = start_query_sums(item, number);
    wait_for_warpgroup_products(0);
    when(leads_warp(), [&] { read_.arrive(step_at(item, number) % 2); });
    const Place to = place_of_sums(
        problem_, query_sums_, query_block(item, number) + (divides_queries() ? group() : 0),
        divides_features() ? group() : 0, queue_.warp() % warps_in_group);
    const Place staged = {staging_, queue_.warp() * (warp_bytes / 16), 16};
    const Values all = sums.get();
    wait_for_stores(0);
    warp_barrier();
    for (int piece = 0; piece < pieces; ++piece)
      store(piece_at(staged, piece), Values(all.begin() + 4 * piece, all.begin() + 4 * piece + 4));
    publish_to_warpgroups();
    warp_barrier();
    when(leads_warp(), [&] {
      add_bytes(to, staged, warp_bytes);
      commit_stores();
    });
  }

  const AttentionProblem& problem_;
  const BackwardShape& shape_;
  Region table_, query_sums_;
  TmaTiles k_, v_, q_, of_result_;
  Region gradients_, staging_, tables_;
  Ring queries_;
  Signals written_, read_;  ///< Of the two slots of `gradients_`.
  ScoreCode scores_;
  WorkQueue queue_;
  Value query_blocks_;
  HeadRows of_k_, of_v_;
};

/// A block takes one panel of 64 queries.
void print_query_gradient(const AttentionProblem& problem, const HeadRange& heads,
                          const Region& query_sums) {
  const Value warp = thread_index() / warp_threads;
  const Values at = unravel(
      convert(block_index_from_end(), Type::i32),
      {1, narrow_size(ceil_div(problem.queries, warpgroup_rows)), panels_of(problem.features)});
  const Value blocks = tile_count(QueryTable::padded_queries(problem) / warpgroup_rows);
  const Place first = place_of_sums(problem, query_sums, at[0] * blocks + at[1], at[2], warp);
  const Value factor = ScoreCode(problem, ScoreCode::Walk::backward_over_queries).gradient_factor();
  Values sums;
  for (int piece = 0; piece < pieces; ++piece)
    extend(sums, load(piece_at(first, piece), Type::f32, 4));
  for (Value& sum : sums) sum = sum * factor;
  HeadRows::of_part(problem, Input::q)
      .write_sums(heads.indices(at[0]), at[1] * warpgroup_rows + warp * slab, sums,
                  at[2] * panel_features);
}

}  // namespace

bool suits_hopper_backward(const Assembly& assembly, const AttentionProblem& problem) {
  const auto can_read = [&](Input input) { return TmaTiles::can_read(problem, input); };
  return fills_hopper_tiles(assembly, problem) &&
         std::max(problem.features, problem.value_features) <= 2 * panel_features &&
         can_read(Input::q) && can_read(Input::k) && can_read(Input::v) &&
         can_read(Input::result_gradient);
}

void add_hopper_backward(Assembly& assembly, const AttentionProblem& problem) {
  const BackwardShape shape(assembly.target(), problem);
  const int panels = panels_of(problem.features), query_bytes = 4 * panels * panel_features;
  const int64_t all = problem.batch.elements(),
                head_bytes = QueryTable::padded_queries(problem) * query_bytes;
  const int64_t together = ceil_div(all, std::min(all, ceil_div(all * head_bytes, most_sum_bytes)));
  const Region query_sums = assembly.scratch(together * head_bytes);
  const Region table = QueryTable::allocate(assembly, problem, together);
  for (HeadRange heads(problem.batch); heads.first < all; heads.first += together) {
    heads.count = std::min(together, all - heads.first);
    QueryTable::add_kernel(assembly, problem, heads, table, query_sums, query_bytes);
    assembly.add_kernel("hopper_attention_gradients",
                        WorkQueue::blocks(assembly.target(), heads, problem.keys, own_rows),
                        (groups + 1) * warpgroup_threads,
                        [&] { BackwardKernel(problem, heads, shape, table, query_sums).print(); });
    assembly.add_kernel("attention_query_gradient_in_order",
                        heads.count * ceil_div(problem.queries, warpgroup_rows) * panels,
                        warpgroup_threads,
                        [&] { print_query_gradient(problem, heads, query_sums); });
  }
}

}  // namespace ferry::core::gpu
