#include "device/concatenation.hpp"

#include "device/sequence.hpp"

namespace ferry::core {
namespace {

/// One part's load stage, followed by the store stage over that part of the result.
Problem part_problem(const Problem& whole, const Stage& load, const Slice& part) {
  const auto narrowed = [&](Operand operand) {
    operand.layout = *viewed_layout(part, operand.layout);
    return operand;
  };
  Problem problem{.store = {load.shape, load.inputs}};
  for (const Operand& input : whole.store.inputs) problem.store.inputs.push_back(narrowed(input));
  for (const Operand& output : whole.outputs) problem.outputs.push_back(narrowed(output));

  ExprBuilder builder;
  std::vector<Term> inputs;
  for (const Operand& input : problem.store.inputs) {
    inputs.push_back(builder.input(static_cast<int>(inputs.size()), input.dtype));
  }
  const std::vector<Term> loaded = builder.splice(load.expr, inputs);
  problem.store.expr = builder.finish(
      builder.splice(whole.store.expr, std::span(inputs).subspan(load.inputs.size()), loaded));
  return problem;
}

}  // namespace

Candidate concatenation_candidate(const CandidateSource& source) {
  const auto prepare = [source](const Problem& problem, const Demands& demands) -> Prepared {
    const int axis = std::get<Concatenate>(problem.anchor).axis;
    const auto sequence = std::make_shared<Sequence>(problem);
    const std::vector<int> stored =
        consecutive(problem.first_buffer(problem.loads.size()),
                    problem.first_output() + static_cast<int>(problem.outputs.size()));
    int64_t start = 0;
    for (size_t part = 0; part < problem.loads.size(); ++part) {
      const Stage& load = problem.loads[part];
      std::vector<int> buffers =
          consecutive(problem.first_buffer(part), problem.first_buffer(part + 1));
      buffers.insert(buffers.end(), stored.begin(), stored.end());
      sequence->add_step(
          select(part_problem(problem, load, {axis, start, load.shape[axis], 1}), demands, source),
          buffers);
      start += load.shape[axis];
    }
    return sequence;
  };
  return {"ferry:concatenate", prepare, true};
}

}  // namespace ferry::core
