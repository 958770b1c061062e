#include "compile/passes/recipes.hpp"

#include <algorithm>
#include <numeric>

namespace ferry::core {

const Layout& Recipe::layout() const { return book->layouts_[number]; }

bool are_equal(const Layout& a, const Layout& b) { return a == b; }

bool have_one_place_for_each_index(const Layout& a, const Layout& b) {
  return a.strides == b.strides && a.offset == b.offset;
}

bool have_one_shape(const Layout& a, const Layout& b) { return a.shape == b.shape; }

bool assume(LayoutTest test, Recipe a, Recipe b) {
  if (!test(a.layout(), b.layout())) return false;
  const bool always_holds = a.number == b.number && (test == are_equal || test == have_one_shape);
  if (!always_holds) a.book->assumptions_.push_back({test, a.number, b.number});
  return true;
}

Recipes::Recipes(const Graph& graph)
    : traced_(&graph), origins_(graph.nodes().size()), are_sizes_fixed_(true) {
  std::iota(origins_.begin(), origins_.end(), 0);
}

template <class Lookup>
std::optional<Layout> Recipes::evaluated(const Step& step, const Graph& traced,
                                         const Lookup& at) const {
  switch (step.kind) {
    case Kind::fixed: return std::nullopt;
    case Kind::node: return step.from < 0 ? Layout() : traced.nodes()[step.from].result.layout;
    case Kind::output: return traced.outputs()[step.from].layout;
    case Kind::taps: {
      const Node& node = traced.nodes()[step.from];
      const Windows& windows = node.as<Fold>()->windows;
      return reshaped_layout(*viewed_layout(Unfold{windows}, node.result.layout),
                             joined(subshape(node.result.shape(), 0, 2), windows.count));
    }
    case Kind::span: {
      const Node& node = traced.nodes()[step.from];
      const int axis = node.as<Concatenate>()->axis;
      const Shape& shape = traced.nodes()[node.inputs[step.like]].result.shape();
      Layout span{shape, repeated(shape.rank(), 0)};
      span.strides[axis] = 1;
      for (const int before : std::span(node.inputs).first(step.like))
        span.offset += traced.nodes()[before].result.shape()[axis];
      return span;
    }
    case Kind::part: {
      const Layout& span = at(step.like);
      const auto axis = static_cast<int>(std::ranges::find(span.strides, 1) - span.strides.begin());
      return viewed_layout(Slice{axis, span.offset, span.shape[axis], 1}, at(step.from));
    }
    case Kind::viewed:
      return viewed_layout(*traced.nodes()[steps_[step.like].from].primitive, at(step.from));
    case Kind::spread: return broadcast_layout(at(step.from), at(step.like).shape);
    case Kind::reshaped: {
      const Shape& shape = at(step.like).shape;
      if (at(step.from).shape.elements() != shape.elements()) return std::nullopt;
      return reshaped_layout(at(step.from), shape);
    }
    case Kind::sorted: return permuted_layout(at(step.from), memory_order(at(step.like)));
    case Kind::unsorted:
      return permuted_layout(at(step.from), inverse_order(memory_order(at(step.like))));
    case Kind::columns: {
      const Shape& shape = at(step.like).shape;
      return row_major_layout(joined(repeated(shape.rank() - 1, 1), {shape[shape.rank() - 1]}));
    }
  }
  return std::nullopt;
}

std::optional<Recipe> Recipes::add(const Step& step) {
  if (const auto known = known_.find(step); known != known_.end())
    return Recipe{this, known->second};
  const std::optional<Layout> layout =
      evaluated(step, *traced_, [&](int earlier) -> const Layout& { return layouts_[earlier]; });
  if (!layout) return std::nullopt;
  steps_.push_back(step);
  layouts_.push_back(*layout);
  return Recipe{this, known_[step] = static_cast<int>(steps_.size()) - 1};
}

Recipe Recipes::fixed(const Layout& layout) {
  steps_.push_back({Kind::fixed, -1, -1});
  layouts_.push_back(layout);
  return {this, static_cast<int>(steps_.size()) - 1};
}

Recipe Recipes::of(Kind kind, int node_or_output) {
  return add({kind, kind == Kind::output ? node_or_output : origins_[node_or_output], -1}).value();
}

std::optional<Recipe> Recipes::derived(Kind kind, Recipe from, Recipe like) {
  return like.book->add({kind, from.number, like.number});
}

void Recipes::keep_only(const std::vector<int>& wanted) {
  std::vector<bool> is_kept(steps_.size());
  for (const int step : wanted) is_kept[step] = true;
  for (const Assumption& assumption : assumptions_)
    is_kept[assumption.a] = is_kept[assumption.b] = true;
  for (size_t number = steps_.size(); number-- > 0;) {
    const Step& step = steps_[number];
    if (!is_kept[number] || step.kind < Kind::viewed) continue;
    is_kept[step.from] = true;
    if (step.kind != Kind::viewed) is_kept[step.like] = true;
  }
  for (const bool keeps : is_kept) places_.push_back(keeps ? kept_++ : -1);
  layouts_ = std::deque<Layout>();
  known_.clear();
  traced_ = nullptr;
}

bool Recipes::replay(const Graph& traced, Replay& replay) const {
  replay.layouts_.clear();
  replay.places_ = &places_;
  replay.layouts_.reserve(kept_);
  const auto at = [&](int step) -> const Layout& { return replay.layouts_[places_[step]]; };
  for (size_t number = 0; number < steps_.size(); ++number) {
    if (places_[number] < 0) continue;
    const std::optional<Layout> layout = evaluated(steps_[number], traced, at);
    if (!layout) return false;
    replay.layouts_.push_back(*layout);
  }
  return std::ranges::all_of(assumptions_,
                             [&](const Assumption& one) { return one.test(at(one.a), at(one.b)); });
}

}  // namespace ferry::core
