#include "device/selector.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/interruption.hpp"
#include "device/sequence.hpp"
#include "platform/environment.hpp"

namespace ferry::core {
namespace {

class Named final : public Runnable {
 public:
  Named(std::string name, RunnablePtr runnable)
      : name_(std::move(name)), runnable_(std::move(runnable)) {}

  void run(std::span<const Buffer> buffers, Buffer workspace) const override {
    runnable_->run(buffers, workspace);
  }
  int64_t workspace_bytes() const override { return runnable_->workspace_bytes(); }
  int64_t prepacked_bytes() const override { return runnable_->prepacked_bytes(); }
  std::string prepacked_key() const override { return runnable_->prepacked_key(); }
  void refresh(std::span<const Buffer> buffers, Buffer workspace) const override {
    runnable_->refresh(buffers, workspace);
  }
  std::string name() const override { return name_; }

 private:
  std::string name_;
  RunnablePtr runnable_;
};

Prepared try_prepare(const Candidate& candidate, const Problem& problem, const Demands& demands) {
  try {
    Prepared prepared = candidate.prepare(problem, demands);
    const auto* runnable = std::get_if<RunnablePtr>(&prepared);
    const int64_t bytes = runnable != nullptr ? (*runnable)->workspace_bytes() : 0;
    if (bytes <= demands.workspace_limit) return prepared;
    return Refusal{fmt::format("it needs {} of workspace, and the limit is {}", format_bytes(bytes),
                               format_bytes(demands.workspace_limit))};
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Interruption&) {
    throw;
  } catch (const Error& error) {
    return Refusal{error.what()};
  }
}

/// The layout in which libraries like one of the fusion root's arguments or results best.
Operand preferred_operand(const Problem& problem, DType dtype, const Shape& shape) {
  const bool convolves = std::holds_alternative<Convolution>(problem.root);
  const auto order = convolves ? channels_last_order : row_major_order;
  return {dtype, dense_layout(shape, order(shape.rank()))};
}

bool is_the_root(const Problem& problem, int output) {
  const Expr& expr = problem.epilogue.expr;
  return expr.code[expr.results[output]].op == ScalarOp::root;
}

/// An output that can take the fusion root's result in place of a temporary, or -1. One that wants
/// nothing else is best; another is then finished in place.
int output_for_root(const Problem& problem) {
  if (problem.partner_distance() > 0) return -1;
  if (problem.epilogue.expr.is_just(ScalarOp::root) &&
      reshaped_layout(problem.outputs[0].layout, problem.root_shape())) {
    return 0;
  }
  const Operand preferred =
      preferred_operand(problem, problem.root_dtype(), problem.epilogue.shape);
  int found = -1;
  for (int number = 0; number < std::ssize(problem.outputs); ++number) {
    const Operand& output = problem.outputs[number];
    const auto may_share_buffer = [&](const Operand& input) {
      return input.layout == output.layout;
    };
    if (output.dtype != preferred.dtype || output.layout.strides != preferred.layout.strides ||
        std::any_of(problem.epilogue.inputs.begin(), problem.epilogue.inputs.end(),
                    may_share_buffer)) {
      continue;
    }
    if (found < 0 || is_the_root(problem, number)) found = number;
  }
  return found;
}

/// Adds the epilogue as a step of its own, which reads the fusion root's result from
/// `result_buffer`.
void add_epilogue(Sequence& sequence, const Problem& problem, const Operand& result,
                  int result_buffer, const Demands& demands, const CandidateSource& source) {
  Problem alone{.epilogue = problem.epilogue};
  for (Instruction& instruction : alone.epilogue.expr.code) {
    if (instruction.op != ScalarOp::root) continue;
    instruction.op = ScalarOp::input;
    instruction.payload += std::ssize(alone.epilogue.inputs);
  }
  std::vector<int> buffers =
      consecutive(problem.first_buffer(problem.prologues.size()), problem.first_output());
  const Layout layout = *reshaped_layout(result.layout, problem.epilogue.shape);
  for (int slot = 0; slot <= (problem.partner_distance() > 0); ++slot) {
    alone.epilogue.inputs.push_back({result.dtype, slot == 0 ? layout : partner_layout(layout)});
    buffers.push_back(result_buffer);
  }

  alone.epilogue.expr.results.clear();
  for (int output = 0; output < std::ssize(problem.outputs); ++output) {
    const int buffer = problem.first_output() + output;
    if (buffer == result_buffer && is_the_root(problem, output)) continue;
    alone.epilogue.expr.results.push_back(problem.epilogue.expr.results[output]);
    alone.outputs.push_back(problem.outputs[output]);
    buffers.push_back(buffer);
  }
  if (!alone.outputs.empty()) sequence.add_step(select(alone, demands, source), buffers);
}

/// Gives the candidate the fusion root alone, with elementwise kernels before and after it.
Prepared prepare_unfused(const Candidate& candidate, const Problem& problem, const Demands& demands,
                         const CandidateSource& source) {
  const Problem bare = root_alone(problem);
  const Operand& result = bare.outputs[0];
  const int output = output_for_root(problem);
  Prepared root = try_prepare(candidate, bare, demands);
  if (std::holds_alternative<Refusal>(root)) return root;

  const auto sequence = std::make_shared<Sequence>(problem);
  std::vector<int> root_buffers;
  for (size_t stage = 0; stage < problem.prologues.size(); ++stage) {
    std::vector<int> buffers =
        consecutive(problem.first_buffer(stage), problem.first_buffer(stage + 1));
    if (!problem.prologues[stage].is_plain()) {
      const Operand& loaded = bare.prologues[stage].inputs[0];
      buffers.push_back(sequence->add_temporary(loaded.buffer_bytes()));
      const Problem prologue{.epilogue = problem.prologues[stage], .outputs = {loaded}};
      sequence->add_step(select(prologue, demands, source), buffers);
    }
    root_buffers.push_back(buffers.back());
  }
  root_buffers.push_back(output >= 0 ? problem.first_output() + output
                                     : sequence->add_temporary(result.buffer_bytes()));
  sequence->add_step(std::get<RunnablePtr>(root), root_buffers);
  add_epilogue(*sequence, problem, result, root_buffers.back(), demands, source);
  return sequence;
}

Prepared prepare_with_side_pass(const Candidate& candidate, const Problem& problem,
                                const Demands& demands, const CandidateSource& source) {
  Prepared rest = prepare_candidate(candidate, without_side(problem), demands, source);
  if (std::holds_alternative<Refusal>(rest)) return rest;
  const auto sequence = std::make_shared<Sequence>(problem);
  sequence->add_step(std::get<RunnablePtr>(rest), consecutive(0, problem.end_of_outputs()));
  const SidePass pass(problem);
  sequence->add_step(select(pass.problem, demands, source), pass.buffers);
  return sequence;
}

Prepared prepare_or_run_out(const Candidate& candidate, const Problem& problem,
                            const Demands& demands, const CandidateSource& source) {
  Prepared prepared;
  if (problem.side && !candidate.gathers_side) {
    prepared = prepare_with_side_pass(candidate, problem, demands, source);
  } else if (candidate.fuses || problem.is_bare()) {
    prepared = try_prepare(candidate, problem, demands);
  } else {
    prepared = prepare_unfused(candidate, problem, demands, source);
  }
  if (auto* runnable = std::get_if<RunnablePtr>(&prepared); runnable && !candidate.name.empty()) {
    *runnable = std::make_shared<Named>(candidate.name, *runnable);
  }
  return prepared;
}

}  // namespace

Problem root_alone(const Problem& problem) {
  const DType dtype = problem.root_dtype();
  const Shape shape = problem.root_shape();
  Operand result = preferred_operand(problem, dtype, shape);
  if (const int output = output_for_root(problem); output >= 0)
    result.layout = *reshaped_layout(problem.outputs[output].layout, shape);
  Problem bare{problem.root, {}, {shape, {}, leaf_expr(ScalarOp::root, dtype)}, {result}};
  for (const Stage& prologue : problem.prologues) {
    const Operand loaded = preferred_operand(problem, prologue.expr.dtype(), prologue.shape);
    bare.prologues.push_back(prologue.is_plain() ? prologue : plain_stage(loaded));
  }
  return bare;
}

Prepared prepare_candidate(const Candidate& candidate, const Problem& problem,
                           const Demands& demands, const CandidateSource& source) {
  try {
    return prepare_or_run_out(candidate, problem, demands, source);
  } catch (const OutOfMemoryError& error) {
    return Refusal{error.what()};
  }
}

RunnablePtr select(const Problem& problem, const Demands& demands, const CandidateSource& source) {
  std::string refusals;
  const std::vector<Candidate> candidates = source(problem);
  for (const Candidate& candidate : candidates) {
    // The last one takes only what the work itself needs, as a sort does, so if that is not there
    // the caller is told that memory ran out.
    const bool is_last = &candidate == &candidates.back();
    Demands own = demands;
    if (is_last) own.workspace_limit = INT64_MAX;
    const Prepared prepared =
        (is_last ? prepare_or_run_out : prepare_candidate)(candidate, problem, own, source);
    if (const auto* refusal = std::get_if<Refusal>(&prepared)) {
      refusals += fmt::format("\n  {} refused: {}", candidate.name, refusal->reason);
      continue;
    }
    if (logs("select")) {
      log_line("select", fmt::format("{}: {}{}", describe(problem),
                                     std::get<RunnablePtr>(prepared)->name(), refusals));
    }
    return std::get<RunnablePtr>(prepared);
  }
  throw DeviceError(fmt::format("Cannot run {}.{}", describe(problem), refusals));
}

}  // namespace ferry::core
