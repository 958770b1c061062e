#include "runtime/selector.hpp"

#include "base/environment.hpp"
#include "base/format.hpp"
#include "runtime/sequence.hpp"

namespace ferry::core {
namespace {

Prepared try_prepare(const Candidate& candidate, const Problem& problem, const Demands& demands) {
  try {
    return candidate.prepare(problem, demands);
  } catch (const Error& error) {
    return Refusal{error.what()};
  }
}

/// The layout in which libraries like one of the anchor's arguments or results best.
Operand preferred_operand(const Problem& problem, DType dtype, const Shape& shape) {
  const bool convolves = std::holds_alternative<Convolution>(problem.anchor);
  const auto order = convolves ? channels_last_order : row_major_order;
  return {dtype, dense_layout(shape, order(shape.rank()))};
}

/// The store stage as a problem of its own, with the anchor's result as its last input.
Problem store_alone(const Problem& problem, const Operand& result) {
  Problem alone{.store = problem.store, .outputs = problem.outputs};
  for (Instruction& instruction : alone.store.expr.code) {
    if (instruction.op != ScalarOp::anchor) continue;
    instruction.op = ScalarOp::input;
    instruction.payload = static_cast<int64_t>(alone.store.inputs.size());
  }
  alone.store.inputs.push_back(result);
  return alone;
}

/// Gives the candidate the anchor alone, with elementwise kernels before and after it.
Prepared prepare_unfused(const Candidate& candidate, const Problem& problem, const Demands& demands,
                         const CandidateSource& source) {
  const DType dtype = problem.anchor_dtype();
  const bool stores_plainly = problem.store.expr.is_just(ScalarOp::anchor);
  const Operand result =
      stores_plainly ? problem.outputs[0] : preferred_operand(problem, dtype, problem.store.shape);
  Problem bare{
      problem.anchor, {}, {result.shape(), {}, leaf_expr(ScalarOp::anchor, dtype)}, {result}};
  for (const Stage& load : problem.loads) {
    bare.loads.push_back(
        load.is_plain() ? load : plain_stage(preferred_operand(problem, dtype, load.shape)));
  }
  Prepared anchor = try_prepare(candidate, bare, demands);
  if (std::holds_alternative<Refusal>(anchor)) return anchor;

  const auto sequence = std::make_shared<Sequence>(problem);
  std::vector<int> anchor_buffers;
  for (size_t stage = 0; stage < problem.loads.size(); ++stage) {
    std::vector<int> buffers =
        consecutive(problem.first_buffer(stage), problem.first_buffer(stage + 1));
    if (!problem.loads[stage].is_plain()) {
      const Operand& loaded = bare.loads[stage].inputs[0];
      buffers.push_back(sequence->add_temporary(loaded.buffer_bytes()));
      const Problem load{.store = problem.loads[stage], .outputs = {loaded}};
      sequence->add_step(select(load, demands, source), buffers);
    }
    anchor_buffers.push_back(buffers.back());
  }
  const int first_output = problem.first_output();
  anchor_buffers.push_back(stores_plainly ? first_output
                                          : sequence->add_temporary(result.buffer_bytes()));
  sequence->add_step(std::get<RunnablePtr>(anchor), anchor_buffers);
  if (!stores_plainly) {
    std::vector<int> buffers =
        consecutive(problem.first_buffer(problem.loads.size()), first_output);
    buffers.push_back(anchor_buffers.back());
    for (size_t i = 0; i < problem.outputs.size(); ++i) buffers.push_back(first_output + i);
    sequence->add_step(select(store_alone(problem, result), demands, source), buffers);
  }
  return sequence;
}

}  // namespace

Prepared prepare_candidate(const Candidate& candidate, const Problem& problem,
                           const Demands& demands, const CandidateSource& source) {
  if (candidate.fuses || problem.is_bare()) return try_prepare(candidate, problem, demands);
  return prepare_unfused(candidate, problem, demands, source);
}

RunnablePtr select(const Problem& problem, const Demands& demands, const CandidateSource& source) {
  std::string refusals;
  for (const Candidate& candidate : source(problem)) {
    const Prepared prepared = prepare_candidate(candidate, problem, demands, source);
    if (const auto* refusal = std::get_if<Refusal>(&prepared)) {
      refusals += fmt::format("\n  {} refused: {}", candidate.name, refusal->reason);
      continue;
    }
    if (logs("select")) {
      log_line("select", fmt::format("{}: {}{}", describe(problem), candidate.name, refusals));
    }
    return std::get<RunnablePtr>(prepared);
  }
  throw DeviceError(fmt::format("Cannot run {}.{}", describe(problem), refusals));
}

}  // namespace ferry::core
