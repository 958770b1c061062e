#include "selection/fakes.hpp"

#include <thread>

#include "reference/scalar.hpp"

namespace ferry::core {
namespace {

class FakeRunnable final : public Runnable {
 public:
  FakeRunnable(Fake fake, const Problem& problem)
      : fake(std::move(fake)),
        output_(problem.outputs[0]),
        real_(select(problem, {}, cpu::candidates)) {}

  int64_t workspace_bytes() const override { return fake.workspace; }

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    ++*fake.runs;
    if (fake.is_slow) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    void* result = buffers.back().address();
    const int64_t last = output_.shape().elements() - 1;
    const int64_t place = fake.fault == Fault::skips_one_inside ? last / 3 : last;
    reference::Number value = reference::read_number(result, output_.dtype, place);
    real_->run(buffers, {});
    if (fake.fault == Fault::none) return;
    if (fake.fault == Fault::overruns)
      return reference::write_number(result, output_.dtype, last + 1, {});
    if (fake.fault == Fault::spoils_last)
      value = {reference::read_number(result, output_.dtype, place).real + 1};
    reference::write_number(result, output_.dtype, place, value);
  }

  Fake fake;

 private:
  Operand output_;
  RunnablePtr real_;
};

}  // namespace

Candidate Fake::candidate() const {
  const auto prepare = [fake = *this](const Problem& problem, const Demands&) -> Prepared {
    ++*fake.preparations;
    if (fake.refuses) return Refusal{"not today"};
    return std::make_shared<FakeRunnable>(fake, problem);
  };
  return {.name = name, .prepare = prepare, .least_seconds = least_seconds};
}

std::string name_of(const RunnablePtr& runnable) { return runnable ? runnable->name() : ""; }

Problem convolution_problem(const Convolution& op, DType dtype) {
  const auto operand = [&](const Shape& shape) {
    return Operand{dtype, dense_layout(shape, channels_last_order(shape.rank()))};
  };
  const Shape& first = op.direction == Direction::data_gradient ? op.output : op.input;
  const Shape& second = op.direction == Direction::weight_gradient ? op.output : op.weight;
  return problem_for(op, std::array{operand(first), operand(second)}, operand(op.result_shape()));
}

Problem line(int64_t width) {
  return convolution_problem({{}, {1, 1, width}, {1, 1, 2}, {1, 1, width - 1}, {1}, {1}, {0}},
                             DType::f32);
}

std::vector<Problem> three_directions(DType dtype) {
  std::vector<Problem> problems;
  for (const auto direction :
       {Direction::forward, Direction::data_gradient, Direction::weight_gradient}) {
    problems.push_back(convolution_problem(
        {direction, {2, 5, 7, 6}, {9, 5, 3, 3}, {2, 9, 4, 6}, {2, 1}, {1, 1}, {1, 1}}, dtype));
  }
  return problems;
}

Problem with_epilogue(Problem problem, int inputs, const BuildEpilogue& build) {
  const Operand output = problem.outputs[0];
  ExprBuilder builder;
  std::vector<Term> terms;
  for (int input = 0; input < inputs; ++input) {
    terms.push_back(builder.input(input, output.dtype));
    problem.epilogue.inputs.push_back(output);
  }
  problem.epilogue.expr = builder.finish(build(builder, builder.root(0, output.dtype), terms));
  return problem;
}

}  // namespace ferry::core
