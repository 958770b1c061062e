#include "tensor/autodiff/tape.hpp"

#include <utility>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "tensor/autodiff/gradient_sum.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/diagnostics/layer_scope.hpp"
#include "tensor/diagnostics/nan_search.hpp"

namespace ferry {
namespace {

thread_local Tape* innermost = nullptr;

uint64_t identity_of(const Tensor& tensor) { return Internals::data(tensor).identity; }

/// Has the pullback's operations belong to the present layer, if anyone will ask.
Pullback labelled(Pullback rule) {
  if (!LayerScope::is_wanted() && !is_looking_for_nan()) return rule;
  const std::string layer = LayerScope::label();
  return
      [rule = std::move(rule),
       label = layer.empty() ? "a gradient" : "the gradient of " + layer](const Tensor& gradient) {
        const LayerScope scope(&label);
        return rule(gradient);
      };
}

}  // namespace

Tensor detached(const Tensor& x) {
  Tensor alias = Internals::make_tensor(Internals::data(x));
  Recomputation::log_alias(x, alias);
  return alias;
}

Tape::Tape() : outer_(std::exchange(innermost, this)) {}

Tape::Tape(Boundary) : Tape() { is_boundary_ = true; }

Tape::~Tape() { deactivate(); }

void Tape::deactivate() {
  if (innermost == this) innermost = outer_;
}

Tape::Pause::Pause() : hidden_(std::exchange(innermost, nullptr)) {}

Tape::Pause::~Pause() { innermost = hidden_; }

bool Tape::any_is_active() { return innermost != nullptr; }

const Tape* Tape::current() { return innermost; }

bool Tape::are_nested() {
  return innermost != nullptr && innermost->outer_ != nullptr && !innermost->is_boundary_;
}

bool Tape::any_follows(const Tensor& x) {
  for (const Tape* tape = innermost; tape != nullptr; tape = tape->outer_) {
    if (tape->entry_of_.find(identity_of(x)) >= 0) return true;
  }
  return false;
}

/// -1 if this tape does not follow it.
int Tape::entry_for(const Tensor& input) {
  const int entry = entry_of_.find(identity_of(input));
  if (entry >= 0 || !is_boundary_) return entry;
  for (const Tape* tape = outer_; tape != nullptr; tape = tape->outer_) {
    if (tape->entry_of_.find(identity_of(input)) < 0) continue;
    adopted_.push_back(input);
    watched_.push_back(entries_.size());
    add_entry(input, {});
    return static_cast<int>(watched_.back());
  }
  return -1;
}

void Tape::add_entry(const Tensor& tensor, std::vector<Edge> edges) {
  entry_of_.assign(identity_of(tensor), static_cast<int>(entries_.size()));
  entries_.push_back(std::move(edges));
}

Tensor Tape::watch(const Tensor& x) {
  if (!is_floating(x.dtype())) {
    throw ShapeError(fmt::format(
        "Cannot differentiate by a tensor of {}. Convert it with to(DType::f32).", x.dtype()));
  }
  Tensor watched = detached(x);
  record({&x, 1}, watched, [](size_t) { return [](const Tensor& gradient) { return gradient; }; });
  watched_.push_back(entries_.size());
  add_entry(watched, {});
  return watched;
}

void Tape::watch(const TensorCell& cell) {
  cell_values_.push_back(watch(cell.value()));
  cell_places_.assign(Internals::data(cell)->identity, static_cast<int>(cell_values_.size()) - 1);
}

const Tensor* Tape::watched_value(const detail::CellData& cell) {
  for (const Tape* tape = innermost; tape != nullptr; tape = tape->outer_) {
    const int place = tape->cell_places_.find(cell.identity);
    if (place >= 0) return &tape->cell_values_[place];
  }
  return nullptr;
}

void Tape::forget(const detail::CellData& cell) {
  for (Tape* tape = innermost; tape != nullptr; tape = tape->outer_) {
    if (tape->cell_places_.find(cell.identity) >= 0) tape->cell_places_.assign(cell.identity, -1);
  }
}

void Tape::add_layer(const ModeSwitch& mode, const Tensor& source) {
  for (Tape* tape = innermost; tape != nullptr; tape = tape->outer_) {
    if (tape->entry_of_.find(identity_of(source)) >= 0) tape->add_layer(mode);
  }
}

bool Tape::any_has_layer(const ModeSwitch& mode) {
  for (const Tape* tape = innermost; tape != nullptr; tape = tape->outer_) {
    if (tape->layers_.contains(&Internals::data(mode))) return true;
  }
  return false;
}

void Tape::record(std::span<const Tensor> inputs, const Tensor& result,
                  const std::function<Pullback(size_t input)>& pullback) {
  if (!is_floating(result.dtype())) return;
  for (Tape* tape = innermost; tape != nullptr; tape = tape->outer_) {
    std::vector<Edge> edges;
    for (size_t input = 0; input < inputs.size(); ++input) {
      const int entry = tape->entry_for(inputs[input]);
      if (entry < 0) continue;
      if (Pullback rule = pullback(input)) {
        edges.reserve(inputs.size() - input + edges.size());
        edges.push_back(
            {static_cast<size_t>(entry), Recomputation::restoring(labelled(std::move(rule)))});
      }
    }
    if (!edges.empty()) tape->add_entry(result, std::move(edges));
    if (tape->is_boundary_) break;
  }
}

void Tape::record_slice(const Tensor& input, const Tensor& result, const core::Slice& slice) {
  for (Tape* tape = innermost; tape != nullptr; tape = tape->outer_) {
    if (const int entry = tape->entry_for(input); entry >= 0) {
      tape->add_entry(result,
                      {{static_cast<size_t>(entry), {}, static_cast<int>(tape->slices_.size())}});
      tape->slices_.emplace_back(slice, input.shape());
    }
    if (tape->is_boundary_) break;
  }
}

std::vector<Tensor> Tape::gradients(const Tensor& value) {
  if (value.elements() != 1) {
    throw ShapeError(fmt::format(
        "A gradient needs a result with one element, found shape {}. Take its sum or mean.",
        value.shape()));
  }
  return backward(value, ones_like(value), false);
}

std::vector<Tensor> Tape::backward(const Tensor& value, const Tensor& seed, bool keeps_record) {
  deactivate();
  std::vector<GradientSum> totals(entries_.size());
  for (const std::vector<Edge>& edges : entries_) {
    for (const Edge& edge : edges) {
      if (edge.slice < 0) totals[edge.input].expect_part();
    }
  }
  if (const int root = entry_of_.find(identity_of(value)); root >= 0) totals[root].add(seed);
  for (size_t entry = entries_.size(); entry-- > 0;) {
    // Taking them frees the saved tensors as the pass goes.
    const std::vector<Edge> edges = keeps_record ? entries_[entry] : std::move(entries_[entry]);
    if (edges.empty() || !totals[entry].has_value()) continue;
    const Tensor gradient = totals[entry].take();
    for (const Edge& edge : edges) {
      if (edge.slice >= 0) {
        totals[edge.input].add_slice(gradient, slices_[edge.slice].first,
                                     slices_[edge.slice].second);
      } else if (const Tensor part = edge.pullback(gradient); part.has_value()) {
        totals[edge.input].add(part);
      }
    }
  }
  std::vector<Tensor> result;
  result.reserve(watched_.size());
  for (const size_t entry : watched_) result.push_back(totals[entry].take());
  return result;
}

}  // namespace ferry
