// How problems are put to cuDNN and cuBLASLt, checked with fakes that compute.

#include <dlfcn.h>

#include <algorithm>
#include <thread>

#include "device/selector.hpp"
#include "machine.hpp"
#include "plugins/smoke_test.hpp"

namespace ferry::core {
namespace {

using enum DType;

Layout channels_last(const Shape& shape) {
  return dense_layout(shape, channels_last_order(shape.rank()));
}

using Arrange = Layout (*)(const Shape&);

Problem convolution(Convolution op, DType dtype = f32, Direction direction = Direction::forward,
                    Arrange tensors = channels_last, Arrange weights = channels_last) {
  op.direction = direction;
  const Operand input{dtype, tensors(op.input)}, weight{dtype, weights(op.weight)},
      output{dtype, tensors(op.output)};
  if (direction == Direction::forward) return problem_for(op, std::array{input, weight}, output);
  if (direction == Direction::data_gradient)
    return problem_for(op, std::array{output, weight}, input);
  return problem_for(op, std::array{input, output}, weight);
}

/// One spatial axis, and one channel.
Convolution line(int64_t inputs, int64_t taps, int64_t outputs, int64_t pad = 0) {
  return {{}, {1, 1, inputs}, {1, 1, taps}, {1, 1, outputs}, {1}, {1}, {pad}};
}

Convolution image() {
  return {{}, {2, 3, 5, 4}, {4, 3, 3, 3}, {2, 4, 5, 4}, {1, 1}, {1, 1}, {1, 1}};
}

/// A convolution, then a bias, perhaps a residual, and an activation that cuts off at `kink`.
Problem with_epilogue(bool residual, std::optional<double> kink,
                      Problem problem = convolution(image())) {
  const DType dtype = problem.outputs[0].dtype;
  const Shape shape = problem.epilogue.shape;
  ExprBuilder builder;
  Term sum = builder.apply(ScalarOp::add, builder.root(0, dtype), builder.input(0, dtype));
  problem.epilogue.inputs = {{dtype, {shape, {0, 1, 0, 0}}}};
  if (residual) {
    sum = builder.apply(ScalarOp::add, builder.input(1, dtype), sum);
    problem.epilogue.inputs.push_back(problem.outputs[0]);
  }
  if (kink) {
    const Term cut = builder.apply(ScalarOp::less_equal, sum, builder.real(*kink, dtype));
    sum = builder.apply(ScalarOp::select, cut, builder.real(0, dtype), sum);
  }
  problem.epilogue.expr = builder.finish(sum);
  return problem;
}

Problem product(const Layout& left, const Layout& right, DType dtype = f32) {
  const Operand factors[] = {{dtype, left}, {dtype, right}};
  return problem_for(Matmul{}, factors, result_of(Matmul{}, factors));
}

std::vector<Candidate> candidates_for(const Problem& problem) {
  return extension_candidates(device_of("cuda"), problem);
}

/// Empty if a vendor's candidate takes the problem and gets it right.
std::string failure_on(const Problem& problem) {
  return error_from([&] { try_problem(device_of("cuda"), problem, candidates_for(problem)); });
}

/// Empty if the candidate whose name ends so takes the problem.
std::string refusal_of(const std::string& ending, const Problem& problem,
                       const Demands& demands = {}) {
  for (const Candidate& candidate : candidates_for(problem)) {
    if (!candidate.name.ends_with(ending)) continue;
    const Prepared prepared = candidate.prepare(problem, demands);
    return std::holds_alternative<Refusal>(prepared) ? std::get<Refusal>(prepared).reason : "";
  }
  return "not listed";
}

/// A convolution of line() with its own buffers.
struct Job {
  Job(const std::vector<float>& input, const std::vector<float>& weight,
      const Demands& demands = {})
      : outputs(std::ssize(input) - std::ssize(weight) + 1),
        runnable(select(convolution(line(std::ssize(input), std::ssize(weight), outputs)), demands,
                        candidates_for)) {
    device.upload(buffers[0], input.data(), 4 * std::ssize(input));
    device.upload(buffers[1], weight.data(), 4 * std::ssize(weight));
  }
  void run() const { runnable->run(buffers, {memory.get(), 768 + buffer_alignment}); }
  std::vector<float> result() const {
    std::vector<float> values(outputs);
    device.download(values.data(), buffers[2], 4 * outputs);
    return values;
  }

  GpuBackend& device = device_of("cuda");
  int64_t outputs;
  RunnablePtr runnable;
  Memory memory = device.pool().allocate(1024 + runnable->workspace_bytes());
  Buffer buffers[3] = {{memory.get(), 0}, {memory.get(), 256}, {memory.get(), 512}};
};

class Libraries : public Machine {
 protected:
  Libraries() { install_driver(); }
};

class EachCudnn : public Libraries, public testing::WithParamInterface<int> {
 protected:
  EachCudnn() { install_cudnn(GetParam()); }
};

TEST_P(EachCudnn, ConvolvesInEveryDirectionRankAndLayout) {
  const Convolution geometries[] = {
      line(9, 3, 9, 1),
      image(),
      {{}, {2, 4, 8}, {6, 2, 2}, {2, 6, 3}, {2}, {2}, {0}, 2},
      {{}, {1, 3, 6, 7}, {3, 1, 3, 2}, {1, 3, 3, 3}, {2, 3}, {1, 1}, {1, 1}, 3},
      {{}, {2, 3, 1, 1}, {5, 3, 1, 1}, {2, 5, 1, 1}, {1, 1}, {1, 1}, {0, 0}},
      {{}, {1, 3, 5, 2, 3}, {17, 3, 3, 1, 1}, {1, 17, 5, 2, 3}, {1, 1, 1}, {1, 1, 1}, {1, 0, 0}}};
  run([&] {
    for (const Convolution& op : geometries) {
      for (const int direction : {0, 1, 2}) {
        const auto way = static_cast<Direction>(direction);
        EXPECT_EQ(failure_on(convolution(op, f32, way)), "");
        EXPECT_EQ(failure_on(convolution(op, f16, way, row_major_layout, row_major_layout)), "");
        EXPECT_EQ(failure_on(convolution(op, f64, way, channels_last, row_major_layout)), "");
      }
    }
    const std::string bf16_failure = failure_on(convolution(image(), bf16));
    EXPECT_THAT(bf16_failure,
                testing::Conditional(GetParam() == 7, HasSubstr("needs cuDNN 8"), ""));
  });
}

TEST_P(EachCudnn, UsesTf32OnlyIfAllowed) {
  run([] {
    const Job exact({2049}, {1}), rounded({2049}, {1}, {.allow_tf32 = true});
    exact.run();
    rounded.run();
    EXPECT_EQ(exact.result()[0], 2049);
    EXPECT_EQ(rounded.result()[0], GetParam() == 7 ? 2049 : 2048);
  });
}

INSTANTIATE_TEST_SUITE_P(Version, EachCudnn, testing::Values(7, 8, 9),
                         testing::PrintToStringParamName());

TEST_F(Libraries, CudnnSaysWhyItRefuses) {
  install_cudnn(8, "fault=refuses_3d");
  run([] {
    const std::string usual = ":implicit_precomp_gemm";
    const Problem plain = convolution(image());
    EXPECT_EQ(refusal_of(":implicit_gemm", plain), "");
    EXPECT_EQ(refusal_of(usual, plain, {.deterministic = true}), "");
    EXPECT_EQ(refusal_of(":implicit_gemm", plain, {.deterministic = true}),
              "it is not deterministic");
    EXPECT_THAT(refusal_of(":gemm", plain), HasSubstr("not supported"));
    EXPECT_THAT(refusal_of(":fft", plain), HasSubstr("rounds its transforms"));
    EXPECT_THAT(refusal_of(":fft", plain, {.allow_tf32 = true}), HasSubstr("does not offer"));

    EXPECT_THAT(refusal_of(usual, convolution(line(4, 2, 4))), HasSubstr("unlike 0 and 1"));
    EXPECT_THAT(refusal_of(usual, convolution(line(4, 1, 2, -1))), HasSubstr("not negative"));
    EXPECT_THAT(refusal_of(usual, convolution(line(1 << 30, 1, 1 << 30), f16)),
                HasSubstr("2^31 bytes"));
    Problem odd = plain;
    odd.prologues[0].inputs[0].layout.offset = 1;
    EXPECT_THAT(refusal_of(usual, odd), HasSubstr("aligned"));
    odd.prologues[0].inputs[0].layout = {image().input, {0, 1, 12, 3}};
    EXPECT_THAT(refusal_of(usual, odd), HasSubstr("not dense"));
    const Shape cube = {1, 1, 2, 2, 2};
    const Convolution solid = {{}, cube, cube, {1, 1, 1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0, 0, 0}};
    EXPECT_THAT(refusal_of(usual, convolution(solid)), HasSubstr("cuDNN status 9"));
  });
}

TEST_F(Libraries, CudnnFusesOnlyWhatItComputesAlike) {
  install_cudnn(9);
  run([] {
    for (const bool residual : {false, true}) {
      EXPECT_EQ(failure_on(with_epilogue(residual, {})), "");
      EXPECT_EQ(failure_on(with_epilogue(residual, 0)), "");
      EXPECT_EQ(refusal_of("_fused", with_epilogue(residual, 0)), "");
      EXPECT_EQ(refusal_of("_fused", with_epilogue(residual, 1)), "not listed");
    }
    Problem per_row = with_epilogue(false, 0);
    per_row.epilogue.inputs[0].layout.strides = {0, 0, 1, 0};
    EXPECT_EQ(refusal_of("_fused", per_row), "not listed");
  });
  install_cudnn(9, "fault=drops_nan");
  run([] {
    EXPECT_THAT(refusal_of("_fused", with_epilogue(false, 0)),
                HasSubstr("turns NaN into a number"));
    EXPECT_EQ(refusal_of("_fused", with_epilogue(false, {})), "");
  });
}

void convolve_from_threads_and_graphs() {
  std::vector<std::jthread> threads;
  for (const float scale : {1, 2, 3, 4, 5, 6, 7, 8}) {
    threads.emplace_back([scale] {
      const Job job({1, 2, 3}, {scale, scale});
      const auto replay = job.device.capture([&] { job.run(); });
      for (int step = 0; step < 100; ++step) step % 2 == 0 ? replay() : job.run();
      EXPECT_EQ(job.result(), std::vector({3 * scale, 5 * scale}));
    });
  }
  threads.clear();
  static const Job global({1, 2, 3}, {1, 1});
  global.run();
  EXPECT_THAT(error_after_fork([] { global.run(); }), HasSubstr("after a fork"));
}

TEST_F(Libraries, CudnnServesThreadsAndCaptures) {
  install_cudnn(9);
  EXPECT_EQ(run(convolve_from_threads_and_graphs), "");
}

/// The kernels' own tests cover the rest of what the real libraries do.
class RealCudnn : public Machine {
  void SetUp() override { use_real("cudnn"); }
};

TEST_F(RealCudnn, ServesThreadsAndCaptures) {
  EXPECT_EQ(run(convolve_from_threads_and_graphs), "");
}

TEST_F(RealCudnn, FusesRightlyOrNotAtAll) {
  const std::string refusals = run([] {
    const Convolution wide = {{},     {2, 16, 6, 6}, {32, 16, 3, 3}, {2, 32, 6, 6},
                              {1, 1}, {1, 1},        {1, 1}};
    int fused = 0;
    for (const DType dtype : {f32, f16}) {
      for (const Arrange arrange : {channels_last, row_major_layout}) {
        const Problem bare = convolution(wide, dtype, Direction::forward, arrange, arrange);
        for (const Problem& problem :
             {with_epilogue(false, {}, bare), with_epilogue(false, 0, bare),
              with_epilogue(true, 0, bare)}) {
          if (const std::string refusal = refusal_of("_fused", problem); !refusal.empty()) {
            std::fprintf(stderr, "%s: %s\n", describe(problem).c_str(), refusal.c_str());
            continue;
          }
          EXPECT_EQ(failure_on(problem), "");
          ++fused;
        }
      }
    }
    EXPECT_GT(fused, 0);
  });
  std::fputs(refusals.c_str(), stdout);
}

TEST_F(Libraries, CublasMultipliesBatchedAndTransposedMatrices) {
  install("cublas", "first/libcublasLt.so.12", "");
  run([] {
    const auto layouts = [](int64_t rows, int64_t columns) {
      const Shape shape = {2, 3, rows, columns};
      Layout padded = row_major_layout({2, 3, rows, columns + 3});
      padded.shape = shape;
      padded.strides[3] = columns > 1 ? 1 : 0;
      padded.offset = 1;
      return std::array{row_major_layout(shape), dense_layout(shape, {0, 1, 3, 2}), padded,
                        broadcast_layout(row_major_layout({rows, columns}), shape)};
    };
    for (const Shape& sizes : {Shape{4, 5, 3}, Shape{1, 4, 3}, Shape{3, 1, 2}, Shape{2, 3, 1}}) {
      for (const Layout& left : layouts(sizes[0], sizes[1])) {
        for (const Layout& right : layouts(sizes[1], sizes[2])) {
          EXPECT_EQ(failure_on(product(left, right)), "");
          Problem by_columns = product(left, right, bf16);
          by_columns.outputs[0].layout = dense_layout(by_columns.epilogue.shape, {0, 1, 3, 2});
          EXPECT_EQ(failure_on(by_columns), "");
        }
      }
    }
    const Layout square = row_major_layout({3, 3});
    EXPECT_EQ(failure_on(product(square, square, f64)), "");
    EXPECT_EQ(refusal_of("heuristic_2", product(square, square)), "its list has only 2 entries");
    EXPECT_THAT(refusal_of("heuristic_0", product({{3, 3}, {6, 2}}, square)), HasSubstr("strides"));
  });
}

TEST_F(Libraries, ALibraryIsLoadedOnlyToPrepareOneOfItsCandidates) {
  install_cudnn(9);
  run([] {
    const Problem matmul = product(row_major_layout({2, 2}), row_major_layout({2, 2}));
    EXPECT_EQ(candidates_for(matmul).at(0).name, "cublas-12.1.2:heuristic_0");
    EXPECT_FALSE(is_loaded("cudnn.so"));
    EXPECT_EQ(candidates_for(convolution(image())).at(0).name, "cudnn-9.1.0:implicit_precomp_gemm");
    EXPECT_FALSE(is_loaded("libcudnn") || is_loaded("libcublas") || is_loaded("onednn"));
    EXPECT_EQ(failure_on(convolution(image())), "");
    EXPECT_TRUE(is_loaded("libcudnn_cnn"));
    EXPECT_FALSE(is_loaded("libcudnn.so"));
  });
}

TEST_F(Libraries, ACudnnThatArrivesAfterTheChoiceIsNotMixedIn) {
  install_cudnn(9);
  const std::string other = install_cudnn(9, "version=91900", "wheel");
  const std::string printed = run([&] {
    ASSERT_TRUE(extension_status("cudnn").functional);
    dlopen(other.c_str(), RTLD_NOW);
    EXPECT_THAT(failure_on(convolution(image())), HasSubstr("mixed with " + other));
    EXPECT_FALSE(is_loaded("libcudnn_"));
  });
  EXPECT_EQ(std::count(printed.begin(), printed.end(), '\n'), 1) << printed;
}

TEST_F(Libraries, ARejectedCudnnIsWorthOneWarningAndAMissingOneNone) {
  const auto ask_twice = [] {
    EXPECT_TRUE(candidates_for(convolution(image())).empty());
    EXPECT_TRUE(candidates_for(convolution(line(3, 2, 2))).empty());
  };
  EXPECT_EQ(run(ask_twice), "");
  install_cudnn(7, "version=4007");
  const std::string warning = run(ask_twice);
  EXPECT_THAT(warning, AllOf(HasSubstr("going on without cudnn"), HasSubstr("4007")));
  EXPECT_EQ(std::count(warning.begin(), warning.end(), '\n'), 1);
  variables["FERRY_QUIET"] = "1";
  EXPECT_EQ(run(ask_twice), "");
}

TEST_F(Libraries, AnUnusableCudnnDirIsAnErrorOnCuda) {
  install_cudnn(9);
  install_cudnn(7, "version=4007", "old");
  variables["FERRY_CUDNN_DIR"] = root / "old";
  run([] {
    EXPECT_THAT(failure_on(convolution(image())),
                AllOf(HasSubstr("FERRY_CUDNN_DIR"), HasSubstr("4007")));
  });
  variables["FERRY_DISABLE"] = "cudnn";
  EXPECT_EQ(run([] { EXPECT_TRUE(candidates_for(convolution(image())).empty()); }), "");
}

}  // namespace
}  // namespace ferry::core
