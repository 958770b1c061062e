#include "plugins/extension.hpp"

#include <oneapi/dnnl/dnnl.h>

#include "base/format.hpp"
#include "kernel.hpp"
#include "platform/shared_library.hpp"

namespace ferry::core::onednn {
namespace {

std::string loaded_version() {
  const dnnl_version_t& version = *dnnl_version();
  return fmt::format("{}.{}.{}", version.major, version.minor, version.patch);
}

std::string loaded_path() { return library_holding(dnnl_version()).value_or("libdnnl"); }

/// Convolves [1, 2, 3] with [1, 10]. Returns what went wrong, if anything did.
std::string trial_fault() {
  const Convolution op{.input = {1, 1, 3},
                       .weight = {1, 1, 2},
                       .output = {1, 1, 2},
                       .stride = {1},
                       .dilation = {1},
                       .pad = {0}};
  const Operand inputs[] = {{DType::f32, row_major_layout(op.input)},
                            {DType::f32, row_major_layout(op.weight)}};
  const Prepared prepared = prepare_kernel(problem_for(op, inputs, result_of(op, inputs)));
  // It may have only reference code for this processor, and then it refuses each problem itself.
  if (std::holds_alternative<Refusal>(prepared)) return {};
  const Runnable& kernel = *std::get<RunnablePtr>(prepared);

  struct alignas(buffer_alignment) Line {
    float values[buffer_alignment / sizeof(float)];
  };
  std::vector<Line> memory = {{1, 2, 3}, {1, 10}, {}};
  memory.resize(4 + kernel.workspace_bytes() / buffer_alignment);
  const Buffer buffers[] = {{&memory[0]}, {&memory[1]}, {&memory[2]}};
  try {
    kernel.run(buffers, {&memory[3]});
  } catch (const OutOfMemoryError&) {
    // That is no fault of the install.
    return {};
  } catch (const Error& error) {
    return error.what();
  }
  const float* result = memory[2].values;
  if (result[0] == 21 && result[1] == 32) return {};
  return fmt::format("it gave [{}, {}] for [21, 32]", result[0], result[1]);
}

Prepared prepare(const Problem& problem, const Demands& demands) {
  // Below this, ferry's kernel is as fast, and is ready in a tenth of the time.
  constexpr double fewest_operations = 1 << 16;
  if (!demands.recurs && operations_of(problem) < fewest_operations) {
    return Refusal{"the problem is too small to repay generating code for it"};
  }
  // Version 2.6 takes a tenth of a second and 100 MB to plan for a few seconds of sound.
  constexpr int64_t longest_row = 4096;
  const auto* convolution = std::get_if<Convolution>(&problem.root);
  if (convolution != nullptr && problem.prologues[1].is_invariant &&
      convolution->input[convolution->input.rank() - 1] > longest_row) {
    return Refusal{"its tables grow with the length of a row, and these are too long"};
  }
  Prepared prepared = prepare_kernel(problem);
  const auto* kernel = std::get_if<RunnablePtr>(&prepared);
  if (kernel == nullptr || (demands.recurs && !demands.sizes_vary)) return prepared;
  // More than a copy of each operand is im2col, which ferry's implicit GEMM does without.
  int64_t copies = 16 << 20;
  for (const Operand& operand : problem.operands()) copies += operand.distinct_bytes();
  if ((*kernel)->workspace_bytes() <= copies) return prepared;
  return Refusal{"it needs too much workspace to be taken untimed"};
}

class OneDnn final : public Extension {
 public:
  ExtensionStatus status() override {
    ExtensionStatus status{.path = loaded_path(), .version = loaded_version()};
    const dnnl_version_t& loaded = *dnnl_version();
    if (loaded.major != DNNL_VERSION_MAJOR || loaded.minor < DNNL_VERSION_MINOR) {
      status.reason = fmt::format("{} is oneDNN {}, and ferry was built for {}.{}", status.path,
                                  status.version, DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR);
      status.fix =
          fmt::format("Install oneDNN {0}.{1} or a later {0}.x, or build ferry against this one.",
                      DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR);
    } else if (const std::string fault = trial_fault(); !fault.empty()) {
      status.reason = fmt::format("{} failed a trial convolution: {}", status.path, fault);
      status.fix = "Install oneDNN again.";
    }
    status.functional = status.reason.empty();
    return status;
  }

  std::vector<Candidate> candidates(Backend& device, const Problem& problem) override {
    if (device.kind() != DeviceKind::cpu) return {};
    const bool convolves = std::holds_alternative<Convolution>(problem.root);
    return {{fmt::format("onednn-{}:{}", loaded_version(), convolves ? "convolution" : "matmul"),
             prepare}};
  }
};

}  // namespace
}  // namespace ferry::core::onednn

FERRY_MODULE(ferry::core::onednn::OneDnn);
