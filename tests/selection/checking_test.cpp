// The check must pass whatever is right, and fail what is not.

#include <gtest/gtest.h>

#include "autotune/measuring.hpp"
#include "compile/dispatch.hpp"
#include "selection/fakes.hpp"

namespace ferry::core {
namespace {

using enum ScalarOp;

CheckResult verdict_on(const Problem& problem, const Candidate& candidate) {
  const CandidateSource source = candidates_on(cpu::backend());
  const Measurement measurement = enter(candidate, problem, {}, source);
  if (!measurement.runnable) return {};
  TuningHarness harness(cpu::backend(), problem, expectation_for(problem, {}, {200, 1 << 18}),
                        source);
  return harness.check(*measurement.runnable);
}

void expect_all_right(const Problem& problem) {
  int64_t checked = 0;
  for (const Candidate& candidate : candidates_on(cpu::backend())(problem)) {
    const CheckResult verdict = verdict_on(problem, candidate);
    EXPECT_EQ(verdict.first_fault, "") << candidate.name << " on " << describe(problem);
    checked += verdict.checked;
  }
  EXPECT_GT(checked, 0) << describe(problem);
}

TEST(Checking, PassesStoresThatMagnifyErrorsOrLeaveTheirDomain) {
  const BuildEpilogue stores[] = {
      [](ExprBuilder& b, Term x, auto in) {
        const Term squares = b.apply(add, b.apply(multiply, x, x), in[0]);
        return b.apply(divide, b.apply(add, x, in[1]), b.apply(sqrt, squares));
      },
      [](ExprBuilder& b, Term x, auto in) {
        return b.apply(divide, in[0], b.apply(subtract, x, in[1]));
      },
      [](ExprBuilder& b, Term x, auto in) { return b.apply(log, b.apply(multiply, x, in[0])); },
      [](ExprBuilder& b, Term x, auto in) {
        const Term large = b.apply(exp, b.apply(multiply, x, in[0]));
        return b.apply(divide, large, b.apply(add, large, in[1]));
      },
      [](ExprBuilder& b, Term x, auto) {
        return b.apply(floor, b.apply(multiply, x, b.real(0.1, x.dtype())));
      },
  };
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const Problem& problem : three_directions(dtype)) {
      expect_all_right(problem);
      for (const BuildEpilogue& store : stores) expect_all_right(with_epilogue(problem, 2, store));
    }
  }
}

TEST(Checking, PassesLoadsThatRoundTheirFactors) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (Problem problem : three_directions(dtype)) {
      ExprBuilder b;
      problem.prologues[0].expr = b.finish(b.apply(sqrt, b.input(0, dtype)));
      expect_all_right(problem);
    }
  }
}

TEST(Checking, CatchesOneWrongTermInEveryDtypeAndBehindAStore) {
  const Candidate wrong = Fake{.fault = Fault::spoils_last}.candidate();
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const Problem& problem : three_directions(dtype)) {
      EXPECT_EQ(verdict_on(problem, wrong).wrong, 1) << describe(problem);
      const auto store = [](ExprBuilder& b, Term x, auto in) {
        return b.apply(divide, x, b.apply(sqrt, in[0]));
      };
      EXPECT_EQ(verdict_on(with_epilogue(problem, 1, store), wrong).wrong, 1) << describe(problem);
    }
  }
}

TEST(Checking, FindsAnUnwrittenElementAnywhereInALargeOutput) {
  const Problem problem = line(400000);
  EXPECT_EQ(verdict_on(problem, Fake{}.candidate()).wrong, 0);
  EXPECT_EQ(verdict_on(problem, Fake{.fault = Fault::skips_one_inside}.candidate()).first_fault,
            "an element is unwritten or NaN");
}

TEST(Checking, SamplesTheCornersHoweverLittleItMaySpend) {
  const Problem problem = three_directions(DType::f32)[2];
  const std::vector<Sample> samples = expectation_for(problem, {}, {100, 1}).samples;
  ASSERT_EQ(samples.size(), 3);
  EXPECT_EQ(samples[0].index, Shape({0, 0, 0, 0}));
  EXPECT_EQ(samples[2].index, Shape({8, 4, 2, 2}));
}

TEST(Unfusing, PutsTheRootsResultInAnOutputUnlessAnInputMayBeThere) {
  const auto bare_products = [](const Problem& problem) {
    std::vector<Candidate> all = cpu::candidates(problem);
    if (!std::holds_alternative<Elementwise>(problem.root)) all[0].fuses = false;
    return all;
  };
  const auto workspace = [&](const Problem& problem) {
    expect_all_right(problem);
    return core::select(problem, {}, bare_products)->workspace_bytes();
  };
  const Problem bare = three_directions(DType::f32)[0];
  Problem negated =
      with_epilogue(bare, 0, [](ExprBuilder& b, Term x, auto) { return b.apply(negate, x); });
  EXPECT_EQ(workspace(negated), 0);
  negated.epilogue.expr.results.push_back(0);
  negated.outputs.push_back(bare.outputs[0]);
  EXPECT_EQ(workspace(negated), 0);
  const auto accumulate = [](ExprBuilder& b, Term x, auto in) { return b.apply(add, x, in[0]); };
  EXPECT_GE(workspace(with_epilogue(bare, 1, accumulate)), bare.outputs[0].buffer_bytes());
}

}  // namespace
}  // namespace ferry::core
