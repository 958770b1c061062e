#include "device/concatenation.hpp"

#include <utility>

#include "base/lists.hpp"
#include "device/sequence.hpp"

namespace ferry::core {
namespace {

/// One part's prologue, followed by the epilogue over that part of the result.
Problem part_problem(const Problem& whole, const Stage& prologue, const Slice& part) {
  const auto narrowed = [&](Operand operand) {
    operand.layout = *viewed_layout(part, operand.layout);
    return operand;
  };
  Problem problem{.epilogue = {prologue.shape, prologue.inputs}};
  for (const Operand& input : whole.epilogue.inputs)
    problem.epilogue.inputs.push_back(narrowed(input));
  for (const Operand& output : whole.outputs) problem.outputs.push_back(narrowed(output));

  ExprBuilder builder;
  std::vector<Term> inputs;
  for (const Operand& input : problem.epilogue.inputs) {
    inputs.push_back(builder.input(static_cast<int>(inputs.size()), input.dtype));
  }
  const std::vector<Term> loaded = builder.splice(prologue.expr, inputs);
  problem.epilogue.expr = builder.finish(builder.splice(
      whole.epilogue.expr, std::span(inputs).subspan(prologue.inputs.size()), loaded));
  return problem;
}

}  // namespace

Candidate concatenation_candidate(
    const CandidateSource& source, size_t most_buffers,
    const std::function<Candidate(std::span<const Problem>)>& batched) {
  const auto prepare = [=](const Problem& problem, const Demands& demands) -> Prepared {
    const int axis = std::get<Concatenate>(problem.root).axis;
    const auto sequence = std::make_shared<Sequence>(problem);
    const std::vector<int> stored =
        consecutive(problem.first_buffer(problem.prologues.size()),
                    problem.first_output() + static_cast<int>(problem.outputs.size()));
    std::vector<Problem> parts;
    std::vector<int> buffers;
    const auto add_step = [&] {
      const CandidateSource together = [&](const Problem&) { return std::vector{batched(parts)}; };
      sequence->add_step(select(parts[0], demands, parts.size() > 1 ? together : source),
                         std::exchange(buffers, {}));
      parts.clear();
    };
    int64_t start = 0;
    for (size_t part = 0; part < problem.prologues.size(); ++part) {
      const Stage& prologue = problem.prologues[part];
      if (!parts.empty() && buffers.size() + prologue.inputs.size() + stored.size() > most_buffers)
        add_step();
      extend(buffers, consecutive(problem.first_buffer(part), problem.first_buffer(part + 1)));
      extend(buffers, stored);
      parts.push_back(part_problem(problem, prologue, {axis, start, prologue.shape[axis], 1}));
      start += prologue.shape[axis];
    }
    add_step();
    return sequence;
  };
  return {"ferry:concatenate", prepare, true};
}

}  // namespace ferry::core
