#include "backends/gpu/attention/hopper_walk.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

constexpr size_t most_map_axes = 5;
/// The heads that are in hand together should share this much of L2.
constexpr int64_t cached_bytes = 16 << 20;

struct HeadMap {
  TensorMap map;
  std::vector<std::vector<int64_t>> steps;
};

/// Batch axes that continue one another are one axis of the map, and shared ones are none.
HeadMap map_of(const AttentionProblem& problem, Attention::Input input, int rows) {
  const auto& [shape, strides, offset] = problem.operand(input).layout;
  const int axes = problem.batch.rank();
  HeadMap all{{problem.buffer(input),
               2 * offset,
               {shape[axes + 1], shape[axes]},
               {2, 2 * (shape[axes] > 1 ? strides[axes] : shape[axes + 1])},
               {panel_features, rows}}};
  TensorMap& map = all.map;
  for (int axis = axes - 1; axis >= 0; --axis) {
    if (strides[axis] == 0) continue;
    if (all.steps.empty() || 2 * strides[axis] != map.strides.back() * map.sizes.back()) {
      map.sizes.push_back(1);
      map.strides.push_back(2 * strides[axis]);
      map.box.push_back(1);
      all.steps.emplace_back(axes);
    }
    all.steps.back()[axis] = map.sizes.back();
    map.sizes.back() *= shape[axis];
  }
  return all;
}

}  // namespace

int panels_of(int64_t features) { return static_cast<int>(ceil_div(features, panel_features)); }

bool fills_hopper_tiles(const Assembly& assembly, const AttentionProblem& problem) {
  const bool are_few = problem.batch.elements() <= 2 * assembly.target().multiprocessors;
  const int64_t shortest = std::min(problem.queries, problem.keys);
  return assembly.target().has_tma &&
         shortest > (are_few && !assembly.specialises() ? 1 : warpgroup_rows);
}

bool TmaTiles::can_read(const AttentionProblem& problem, Attention::Input input) {
  const TensorMap map = map_of(problem, input, 1).map;
  return is_f16_or_bf16(problem.dtype) && HeadRows::width_of(problem.operand(input)) == 8 &&
         map.sizes.size() <= most_map_axes && std::ranges::min(map.strides) > 0;
}

TmaTiles::TmaTiles(const AttentionProblem& problem, Attention::Input input, int rows, int slots)
    : features_(problem.shape(input)[problem.batch.rank() + 1]),
      rows_(rows),
      dtype_(problem.dtype),
      memory_(Kernel::current().allocate_shared(slots * bytes())) {
  const HeadMap all = map_of(problem, input, rows);
  map_ = Kernel::current().add_map(all.map);
  for (const std::vector<int64_t>& steps : all.steps) steps_.push_back(sizes(steps));
}

void TmaTiles::copy(const Values& batch, Value first_row, Value slot, const Place& signal) const {
  Values corner = {0, first_row};
  for (const Values& steps : steps_) {
    Value& index = corner.emplace_back();
    for (size_t axis = 0; axis < steps.size(); ++axis) index = index + batch[axis] * steps[axis];
  }
  for (int panel = 0; panel < panels_of(features_); ++panel) {
    corner[0] = panel * panel_features;
    copy_box({{memory_.buffer, memory_.start + panel * rows_ * line_bytes}, slot, bytes()}, map_,
             corner, {}, signal);
  }
}

SharedMatrix TmaTiles::along_features(Value slot, int feature, Value first_row) const {
  const int further =
      feature / panel_features * rows_ * line_bytes + 2 * (feature % panel_features);
  return {{{memory_.buffer, memory_.start + further}, slot * bytes() + first_row * line_bytes, 1},
          line_bytes,
          rows_ * line_bytes,
          true};
}

SharedMatrix TmaTiles::along_rows(Value slot, Value row, Value panel) const {
  // What is constant is kept apart, so that a step's matrices share the rest.
  const int64_t further = row.is_constant() ? row.integer * line_bytes : 0;
  const Value line = panel * rows_ + (row.is_constant() ? 0 : row);
  return {{{memory_.buffer, memory_.start + further}, slot * bytes() + line * line_bytes, 1},
          line_bytes,
          rows_ * line_bytes,
          false};
}

Variables TmaTiles::start_products(Value slot, Value first_row, const TmaTiles& other,
                                   Value other_slot) const {
  Variables products = Variables::unset(other.rows_ / 2, Type::f32);
  begin_warpgroup_products();
  for (int feature = 0; feature < features_; feature += slab) {
    multiply_in_warpgroup(products.registers(), along_features(slot, feature, first_row),
                          other.along_features(other_slot, feature), dtype_, feature > 0);
  }
  commit_warpgroup_products();
  return products;
}

void TmaTiles::start_weighted_sums(const Variables& sums, const Values& weights, Value slot) const {
  begin_warpgroup_products();
  for (int row = 0; row < rows_; row += slab) {
    const auto first = weights.begin() + row / 4;
    multiply_in_warpgroup(sums.registers(), Values(first, first + 4), along_rows(slot, row),
                          dtype_);
  }
  commit_warpgroup_products();
}

Place Ring::expect(Value step, int bytes) const {
  filled_.announce_bytes(slot(step), bytes);
  return filled_.place_of(slot(step));
}

int64_t WorkQueue::blocks(const GpuTarget& target, const HeadRange& heads, int64_t length,
                          int rows) {
  return std::min<int64_t>(target.multiprocessors, heads.count * ceil_div(length, rows));
}

WorkQueue::WorkQueue(const AttentionProblem& problem, const HeadRange& heads,
                     const ScoreCode& scores, const Shape& shape)
    : problem_(problem),
      heads_(heads),
      scores_(scores),
      shape_(shape),
      tiles_(ceil_div(scores.owns_queries() ? problem.queries : problem.keys, shape.rows)),
      mailbox_(Kernel::current().allocate_shared(32 * shape.slots)),
      ring_(shape.slots, shape.groups * warps_in_group),
      warp_(uniform(thread_index() / warp_threads) - warps_in_group) {}

/// The heads come in sections that fit in L2. Within one, the tiles that have the most to do under
/// a causal mask come first, so that the blocks end together.
WorkQueue::Item WorkQueue::item_at(Value number) const {
  const int64_t heads = heads_.count;
  const int64_t sections =
      ceil_div(heads, std::max<int64_t>(1, cached_bytes / shape_.shared_bytes));
  const Value in_section = heads_.number(ceil_div(heads, sections)), tiles = narrow_size(tiles_);
  const Values outer = unravel(number, {1, in_section * tiles});
  const Value first_head = outer[0] * in_section;
  const Values inner =
      unravel(outer[1], {1, smaller(in_section, heads_.number(heads) - first_head)});
  // The forward pass starts with the heads that the GEMM before it has just left in L2.
  const Value head = first_head + inner[1];
  Item item{.head = scores_.owns_queries() ? heads_.number(heads) - 1 - head : head,
            .first_own = (scores_.owns_queries() ? tiles - 1 - inner[0] : inner[0]) * shape_.rows};
  item.batch = heads_.indices(item.head);
  item.span = scores_.span_of(item.batch, item.first_own, shape_.rows);
  Span& span = item.span;
  span.first = smaller(span.first, scores_.other_length() - 1) / shape_.step;
  span.end = larger((larger(span.end, 0) + (shape_.step - 1)) / shape_.step, span.first + 1);
  return item;
}

void WorkQueue::produce(const Work& load) const {
  const Value items = heads_.number(heads_.count * tiles_);
  const Value first_ticket = smaller(items, Kernel::current().target().multiprocessors);
  const Variable number(convert(block_index(), Type::i32)), steps(0);
  loop(0, INT32_MAX, 1, [&](Value ordinal) {
    const Value slot = ring_.slot(ordinal);
    when(number.get() >= items, [&] {
      ring_.wait_until_free(ordinal);
      store(letter(slot, 0), {-1, 0});
      ring_.mark_filled(ordinal);
      leave_kernel();
    });
    Item item = item_at(number.get());
    item.slot = slot;
    item.ordinal = ordinal;
    item.steps_before = steps.get();
    const auto& [first, end, plain_first, plain_end, limit] = item.span;
    ring_.wait_until_free(ordinal);
    store(letter(slot, 0), {item.head, item.first_own, limit.value_or(0), 0});
    store(letter(slot, 1), {first, end, plain_first, plain_end});
    load(item);
    steps.set(item.steps_before + end - first);
    number.set(first_ticket + take_ticket(items));
  });
}

void WorkQueue::print(const Work& load_item, const Work& multiply,
                      const std::function<void()>& after) const {
  Kernel::current().make_whole_program();
  const bool has_three = shape_.groups == 3;
  barrier();
  when(warp_ < 0, [&] {
    give_up_registers(has_three ? 32 : 24);
    when(warp_ == -warps_in_group, [&] { when(is_elected(), [&] { produce(load_item); }); });
    leave_kernel();
  });
  take_registers(has_three ? 160 : 240);
  const bool has_spans = problem_.has(Attention::spans);
  const bool has_offsets = problem_.has(Attention::mask) || problem_.has(Attention::bias);
  const Variable steps(0);
  loop(0, INT32_MAX, 1, [&](Value ordinal) {
    ring_.wait_until_filled(ordinal);
    const Value slot = ring_.slot(ordinal);
    const Values place = load(letter(slot, 0), Type::i32, 4);
    const Value head = uniform(place[0]);
    when(head < 0, [&] {
      if (after) after();
      leave_kernel();
    });
    const Values span = load(letter(slot, 1), Type::i32, 4);
    Item item{head,
              heads_.indices(head),
              uniform(place[1]),
              {uniform(span[0]), uniform(span[1]), has_spans ? uniform(span[2]) : 0,
               has_spans     ? uniform(span[3])
               : has_offsets ? 0
                             : INT32_MAX},
              slot,
              ordinal,
              steps.get()};
    if (has_spans && scores_.owns_queries()) item.span.limit = uniform(place[2]);
    multiply(item);
    steps.set(item.steps_before + item.span.end - item.span.first);
  });
}

}  // namespace ferry::core::gpu
