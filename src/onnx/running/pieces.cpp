#include <utility>

#include "onnx/running/execution.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/nan_search.hpp"
#include "tensor/host.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry::onnx {
namespace {

bool is_traced(const Tensor& x) { return x.has_value() && Internals::data(x).is_traced(); }

}  // namespace

// What it leaves among the values is its result.
void Execution::run_piece(const Piece& piece) {
  if (piece.is_stepped_loop || Trace::current() != nullptr || Tape::any_is_active() ||
      is_looking_for_nan()) {
    return run_nodes(piece.first, piece.end);
  }
  const std::optional<core::Key> key = key_of(piece);
  std::vector<Tensor> arguments;
  for (const int value : piece.inputs) {
    if (cells_[value] == nullptr && values_[value].has_value()) arguments.push_back(values_[value]);
  }
  const auto body = [&](const std::vector<Tensor>& given) {
    std::vector<Tensor> originals, traced;
    auto argument = given.begin();
    for (const int value : piece.inputs) {
      Tensor& x = values_[value];
      originals.push_back(x);
      if (!x.has_value()) continue;
      x = cells_[value] != nullptr ? cells_[value]->value() : *argument++;
      if (is_traced(x)) traced.push_back(x);
    }
    key ? trace_or_recall(piece, *key, traced) : run_nodes(piece.first, piece.end);
    for (size_t i = 0; i < originals.size(); ++i) values_[piece.inputs[i]] = originals[i];
  };
  detail::InvocationOf<decltype(body), false, std::vector<Tensor>> invocation(body, arguments);
  piece.plans.call(invocation, false);
  for (const int value : piece.spent) forget(value);
}

// All that decides which operations its nodes make, unless that is too much to compare.
std::optional<core::Key> Execution::key_of(const Piece& piece) {
  constexpr int64_t most_compared_elements = 256;
  if (piece.has_sequences) return std::nullopt;
  core::Key key;
  key.add(static_cast<const void*>(&Internals::backend(device_)));
  precision_.add_to(key);
  for (const std::vector<int>* list : {&piece.inputs, &piece.host_inputs}) {
    for (const int value : *list) {
      Tensor& x = values_[value];
      key.add(x.has_value());
      if (!x.has_value()) continue;
      key.add(x.shape(), x.dtype(), precision_.declared_half(value).value_or(DType::f32));
      if (list == &piece.inputs) continue;
      if (x.elements() > most_compared_elements) {
        if (!graph_.values[value].is_fixed || graph_.values[value].is_overridable)
          return std::nullopt;
        key.add(Internals::data(x).identity);
        continue;
      }
      // What is kept for later calls may be a view of it, and the caller may only have lent it.
      if (std::get_deleter<BorrowedMemory>(Internals::data(x).memory) != nullptr)
        x = copy_in_order(x, core::row_major_order(x.rank()));
      const HostBytes host(x);
      for (const std::byte byte : host.bytes()) key.add(byte);
    }
  }
  return key;
}

void Execution::trace_or_recall(const Piece& piece, const core::Key& key,
                                const std::vector<Tensor>& inputs) {
  const std::shared_ptr<const PieceSummary> known = piece.summaries->find(key.bytes());
  PieceSummary summary{known ? known->identity : new_identity()};
  bool has_run = false;
  const auto nodes = [&] {
    run_nodes(piece.first, piece.end);
    has_run = true;
    std::vector<Tensor> results;
    for (const int value : piece.outputs) {
      const Tensor& x = values_[value];
      if (is_traced(x)) results.push_back(x);
      summary.outputs.push_back(
          {is_traced(x) ? Tensor() : x, is_traced(x), precision_.declared_half(value)});
    }
    return results;
  };
  const std::vector<Tensor> results =
      Trace::as_block(core::Key().add(summary.identity), inputs, nodes, true);
  if (has_run)
    return piece.summaries->insert(key.bytes(), std::make_shared<PieceSummary>(std::move(summary)));
  auto result = results.begin();
  for (size_t i = 0; i < piece.outputs.size(); ++i) {
    const auto& [constant, is_result, declared_half] = known->outputs[i];
    assign(piece.outputs[i], {is_result ? *result++ : constant, false, declared_half});
  }
}

}  // namespace ferry::onnx
