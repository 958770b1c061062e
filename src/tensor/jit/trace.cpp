#include "tensor/jit/trace.hpp"

#include <algorithm>
#include <utility>

#include "base/format.hpp"
#include "base/per_thread.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/bad_indices.hpp"
#include "tensor/diagnostics/layer_scope.hpp"
#include "tensor/jit/deferred.hpp"
#include "tensor/jit/varying.hpp"
#include "tensor/ops/random.hpp"

namespace ferry {
namespace {

using core::SourceKind;
using detail::TensorData;

[[noreturn]] void throw_escaped() {
  throw Error(
      "This tensor is a placeholder, from a Pointwise, a scan's step, or a compiled function that "
      "threw or has not returned yet, and it has no value here. Return it from that function.");
}

/// How far into a tensor's buffer a graph may start to look, so that its slices, wherever they lie,
/// are one operand or a few.
int64_t skippable_elements(const core::Operand& operand) {
  const core::Layout& layout = operand.layout;
  if (operand.is_iota) return 0;
  if (core::distinct_elements(layout) == 1) return layout.offset;
  int64_t lowest = layout.offset;
  for (int axis = 0; axis < layout.rank(); ++axis)
    lowest += (layout.shape[axis] - 1) * std::min<int64_t>(layout.strides[axis], 0);
  return lowest - lowest % (core::buffer_alignment / size_of(operand.dtype));
}

}  // namespace

Trace::Trace(const Options& options)
    : outer_(innermost),
      options_(options),
      number_(new_identity()),
      root_(options.is_body && outer_ != nullptr ? outer_->root_ : *this),
      recorder_(options.expected, options.likely_nodes),
      handles_(std::move(core::per_thread<SpareHandles>().handles)) {
  if (options.expected != nullptr) {
    sources_.reserve(options.expected->sources().size());
    cells_.reserve(options.expected->sources().size());
    origins_.reserve(options.expected->nodes().size());
    input_identities_.reserve(2 * options.expected->nodes().size());
  }
  innermost = this;
}

void Trace::deactivate() {
  if (innermost == this) innermost = outer_;
}

Trace::~Trace() {
  deactivate();
  cells_.clear();
  std::erase_if(handles_, [](const auto& handle) { return handle.use_count() > 1; });
  core::per_thread<SpareHandles>().handles = std::move(handles_);
}

Trace* Trace::numbered(uint64_t number) {
  Trace* trace = innermost;
  while (trace != nullptr && trace->number_ != number) trace = trace->outer_;
  return trace;
}

Trace* Trace::reader_of(const detail::CellData& cell) {
  Trace* trace = innermost;
  while (trace != nullptr && trace->options_.is_body && trace->cell_places_.find(cell.identity) < 0)
    trace = trace->outer_;
  return trace;
}

void Trace::keep_to(core::Backend& device) {
  if (device_ != nullptr && device_ != &device) {
    throw DeviceError(fmt::format(
        "A compiled function runs on one device, but this one uses {} and {}. Move the model and "
        "the inputs to the same one first, and draw random numbers with rand_like().",
        device_->name(), device.name()));
  }
  device_ = &device;
  if (device_ != options_.expected_device) recorder_.diverge();
}

Tensor Trace::placeholder(int node, const core::Operand& operand, uint64_t identity) {
  // Most placeholders are soon dropped, so the next one or two in the ring are usually free.
  bool is_free = false;
  for (int tries = 0; tries < 3 && !is_free && !handles_.empty(); ++tries) {
    if (++next_handle_ >= handles_.size()) next_handle_ = 0;
    is_free = handles_[next_handle_].use_count() == 1;
  }
  const std::shared_ptr<TensorData>& handle =
      is_free ? handles_[next_handle_] : handles_.emplace_back(std::make_shared<TensorData>());
  handle->operand = operand;
  handle->device = device_;
  handle->trace = number_;
  handle->node = node;
  handle->identity = identity;
  return Internals::tensor_of(handle);
}

int Trace::add_source(const core::Operand& operand, Source source) {
  sources_.push_back(std::move(source));
  return recorder_.add_source(operand, sources_.back().kind);
}

Tensor Trace::add_input(core::Backend& device, const core::Operand& operand, const Tensor& tensor) {
  keep_to(device);
  Source source{SourceKind::argument, tensor};
  if (tensor.has_value()) source.offset = layout_of(tensor).offset * size_of(operand.dtype);
  return placeholder(add_source(operand, std::move(source)), operand);
}

Tensor Trace::draw(core::Backend& device, int64_t count) {
  keep_to(device);
  if (options_.is_body) {
    if (!first_draw_.has_value()) first_draw_ = add_input(device, {DType::i64});
    return position_after(first_draw_, std::exchange(draws_, draws_ + count));
  }
  const int64_t position = options_.is_dry ? 0 : take_random_numbers(device, count);
  return placeholder(
      add_source({DType::i64}, {.kind = SourceKind::number, .position = position, .draws = count}));
}

Tensor Trace::defer(core::Backend& device, const core::Primitive& primitive,
                    std::span<const Tensor> inputs, const core::Operand& result) {
  auto deferred = std::make_shared<Deferred>(root_.number_, device, primitive, inputs, result);
  root_.deferred_.push_back(deferred);
  return Internals::make_tensor(
      {.operand = result, .device = &device, .deferred = std::move(deferred)});
}

bool Trace::can_absorb(const Tensor& x) const {
  const std::shared_ptr<Deferred>& deferred = Internals::data(x).deferred;
  return deferred && deferred->trace() == root_.number_;
}

int Trace::add_captured(const Tensor& tensor) {
  const TensorData& data = Internals::data(tensor);
  keep_to(*data.device);
  if (can_absorb(tensor)) {
    if (const auto inputs = data.deferred->inputs()) {
      const int node = add_node(data.deferred->primitive(), *inputs);
      // Which tape it was made under is no longer known, but it matters only if one follows it.
      if (std::ranges::none_of(*inputs, Tape::any_follows) || Tape::any_follows(tensor))
        origins_[node].identity = data.identity;
      return node;
    }
  }
  if (data.is_traced()) {
    const Trace* owner = numbered(data.trace);
    if (!options_.is_body || owner == nullptr || &owner->root_ != &root_) throw_escaped();
  }
  core::Operand operand = data.operand;
  const int64_t skipped = options_.is_body ? 0 : skippable_elements(operand);
  operand.layout.offset -= skipped;
  return add_source(operand,
                    {SourceKind::captured, evaluated(tensor), skipped * size_of(operand.dtype)});
}

int Trace::node_of(const Tensor& tensor) {
  const TensorData& data = Internals::data(tensor);
  if (data.trace == number_) return data.node;
  int node = captured_nodes_.find(data.identity);
  if (node < 0) captured_nodes_.assign(data.identity, node = add_captured(tensor));
  return node;
}

int Trace::add_node(const core::Primitive& primitive, std::span<const Tensor> inputs) {
  constexpr size_t few = 6;
  int some[few];
  std::vector<int> many(inputs.size() > few ? inputs.size() : 0);
  int* const nodes = many.empty() ? some : many.data();
  for (size_t i = 0; i < inputs.size(); ++i) nodes[i] = node_of(inputs[i]);
  const int node = recorder_.add(primitive, {nodes, inputs.size()});
  if (node < 0) return node;
  note_origin(node, primitive, inputs, {nodes, inputs.size()});
  if (options_.names_layers) {
    layers_.resize(node);
    layers_.push_back(LayerScope::label());
  }
  return node;
}

void Trace::note_origin(int node, const core::Primitive& primitive, std::span<const Tensor> inputs,
                        std::span<const int> nodes) {
  constexpr int most_maps = 12;
  Origin origin{.tape = Tape::current(),
                .first_input = static_cast<uint32_t>(input_identities_.size())};
  for (const Tensor& input : inputs) input_identities_.push_back(Internals::data(input).identity);
  origins_.resize(node);
  const bool is_map = std::holds_alternative<core::Map>(primitive);
  if (const auto* reduce = std::get_if<core::Reduce>(&primitive)) {
    if (reduce->reducer == core::Reducer::sum) origin.maps_since_sum = 0;
  } else if (is_map || core::is_view(primitive)) {
    for (const int input : nodes) {
      const int maps = origins_[input].maps_since_sum + (is_map ? 1 : 0);
      if (maps < std::min<int>(origin.maps_since_sum, most_maps)) origin.maps_since_sum = maps;
    }
  }
  origins_.push_back(origin);
}

Tensor Trace::add(const core::Primitive& primitive, std::span<const Tensor> inputs) {
  Trace* const trace = innermost;
  if (trace == nullptr) throw_escaped();
  const int node = trace->add_node(primitive, inputs);
  if (node < 0) return {};
  return trace->placeholder(node, trace->recorder_.node(node).result,
                            trace->origins_[node].identity = new_identity());
}

Tensor Trace::afresh(const Tensor& x) {
  if (!Internals::data(x).is_traced() || innermost == nullptr) return x;
  return innermost->placeholder(innermost->recorder_.add_alias(innermost->node_of(x)));
}

Trace::CellUse& Trace::use(const std::shared_ptr<detail::CellData>& cell) {
  if (const int place = cell_places_.find(cell->identity); place >= 0) return cells_[place];
  keep_to(*cell->device);
  cell_places_.assign(cell->identity, static_cast<int>(cells_.size()));
  const int node = add_source(cell->operand, {.kind = SourceKind::cell, .cell = cell});
  return cells_.emplace_back(CellUse{sources_.size() - 1, node, placeholder(node, cell->operand)});
}

/// A slice update is gated where it starts, so that it can stay in place. That covers the indices
/// that were checked before it.
bool Trace::is_gated_slice_update(const Tensor& value, const Tensor& old) const {
  const TensorData &after = Internals::data(value), &before = Internals::data(old);
  if (after.trace != number_ || before.trace != number_) return false;
  int node = after.node;
  while (node != before.node && node >= nodes_at_last_check_ &&
         recorder_.node(node).as<core::SliceUpdate>() != nullptr) {
    node = recorder_.node(node).inputs[0];
  }
  return node == before.node;
}

void Trace::set(const std::shared_ptr<detail::CellData>& cell, const Tensor& value, bool is_gated) {
  CellUse& used = use(cell);
  bool& is_set = sources_[used.source].is_set;
  is_gated = is_gated || is_gated_slice_update(value, used.value);
  if (is_bad_index_cell(*cell)) nodes_at_last_check_ = recorder_.size();
  used.value = value;
  // A gated value falls back on the one before it.
  used.is_gated = is_gated && (used.is_gated || !is_set);
  is_set = true;
}

void Trace::depend_on(const ModeUse& mode) { root_.modes_.push_back(mode); }

const Trace::Block* Trace::skip_block(const std::string& key, const std::vector<int>& inputs) {
  if (!recorder_.follows() || options_.blocks == nullptr) return nullptr;
  const auto found = std::ranges::lower_bound(*options_.blocks, recorder_.size(), {},
                                              [](const auto& block) { return block->first; });
  if (found == options_.blocks->end()) return nullptr;
  const Block& block = **found;
  if (block.first != recorder_.size() || block.key != key || block.inputs != inputs) return nullptr;
  for (Source source : block.sources) {
    if (source.draws > 0) source.position = take_random_numbers(*device_, source.draws);
    sources_.push_back(std::move(source));
  }
  recorder_.skip_to(block.end, block.replacements);
  blocks_.push_back(*found);
  ++varying_operations;
  return &block;
}

std::vector<Tensor> Trace::as_block(const core::Key& key, const std::vector<Tensor>& inputs,
                                    const std::function<std::vector<Tensor>()>& body,
                                    bool may_index) {
  Trace* const trace = innermost;
  const auto is_own = [&](const Tensor& x) { return Internals::data(x).trace == trace->number_; };
  if (trace == nullptr || trace->options_.is_dry || Tape::any_is_active() || inputs.empty() ||
      !std::ranges::all_of(inputs, is_own)) {
    return body();
  }
  // The word goes in and out with the tensors.
  const auto word = [&] {
    return may_index ? trace->node_of(bad_index_cell(*trace->device_)) : -1;
  };
  std::vector<int> nodes;
  nodes.reserve(inputs.size() + 1);
  for (const Tensor& input : inputs) nodes.push_back(Internals::data(input).node);
  nodes.push_back(word());
  if (const Block* block = trace->skip_block(key.bytes(), nodes)) {
    if (block->results.back() != nodes.back())
      set_bad_index_word(trace->placeholder(block->results.back()));
    std::vector<Tensor> results(block->results.size() - 1);
    for (size_t i = 0; i < results.size(); ++i) results[i] = trace->placeholder(block->results[i]);
    return results;
  }

  Block block{.key = key.bytes(), .first = trace->recorder_.size(), .inputs = std::move(nodes)};
  const size_t first_source = trace->sources_.size(), cells = trace->cells_.size();
  // What the block captures has to be its own, since the nodes before it may stand for other
  // tensors.
  core::FlatMap captured_before = std::exchange(trace->captured_nodes_, {});
  std::vector<Tensor> results = body();
  trace->captured_nodes_ = std::move(captured_before);
  if (!std::ranges::all_of(results, is_own) || trace->cells_.size() != cells) return results;
  for (const Tensor& result : results) block.results.push_back(Internals::data(result).node);
  block.results.push_back(word());
  block.end = trace->recorder_.size();
  block.sources.assign(trace->sources_.begin() + first_source, trace->sources_.end());
  trace->blocks_.push_back(std::make_shared<Block>(std::move(block)));
  trace->has_new_blocks_ = true;
  return results;
}

std::vector<core::GraphOutput> Trace::outputs_for_cells() {
  const auto is_set = [&](const CellUse& use) { return sources_[use.source].is_set; };
  if (std::ranges::none_of(cells_, is_set)) return {};
  const Tensor word = bad_index_word(*device_);
  const detail::CellData* word_cell =
      word.has_value() ? Internals::data(bad_index_cell(*device_)).get() : nullptr;
  std::vector<core::GraphOutput> outputs;
  for (const CellUse& use : cells_) {
    if (!is_set(use)) continue;
    const detail::CellData& cell = *sources_[use.source].cell;
    int node = node_of(use.value);
    if (word.has_value() && !use.is_gated && &cell != word_cell)
      node = node_of(gated(word, use.value, placeholder(use.source_node)));
    outputs.push_back({node, cell.operand.layout, use.source_node});
  }
  return outputs;
}

std::optional<core::Graph> Trace::finish() {
  std::vector<core::GraphOutput> outputs = outputs_for_cells();
  cells_.clear();
  deactivate();
  for (auto one = deferred_.rbegin(); one != deferred_.rend(); ++one) {
    if (const std::shared_ptr<Deferred> held = one->lock()) held->value();
  }

  for (const std::shared_ptr<TensorData>& handle : handles_) {
    if (handle.use_count() > 1) held_.emplace_back(handle, 0);
  }
  for (const std::weak_ptr<TensorData>& twin : twins_) {
    if (std::shared_ptr<TensorData> handle = twin.lock()) held_.emplace_back(std::move(handle), 0);
  }
  std::ranges::sort(held_, {}, [](const auto& entry) { return entry.first->node; });
  int results = 0, previous = -1;
  for (auto& [handle, place] : held_) {
    const core::Node& node = recorder_.node(handle->node);
    // The arguments are the first nodes.
    const bool is_given = !node.primitive && node.kind == SourceKind::argument &&
                          handle->node < std::ssize(sources_) &&
                          sources_[handle->node].tensor.has_value();
    if (!is_given && std::exchange(previous, handle->node) != handle->node) {
      const core::Layout& layout = node.result.layout;
      outputs.push_back(
          {handle->node, core::dense_layout(layout.shape, core::memory_order(layout))});
      ++results;
    }
    place = is_given ? ~handle->node : results - 1;
  }
  if (options_.names_layers) layers_.resize(recorder_.size());
  return recorder_.finish(outputs);
}

std::optional<int> Trace::place_of(const Tensor& x) const {
  for (const auto& [handle, place] : held_) {
    if (handle.get() == &Internals::data(x)) return place;
  }
  return std::nullopt;
}

void Trace::fill(std::span<const Tensor> results) {
  for (const auto& [handle, place] : held_) {
    const uint64_t identity = handle->identity;
    *handle = Internals::data(place >= 0 ? results[place] : sources_[~place].tensor);
    handle->identity = identity;
  }
}

}  // namespace ferry
