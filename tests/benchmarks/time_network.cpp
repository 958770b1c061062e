// ferry's side of scripts/peers/time_zoo.py, for the networks that `ferry time` lacks.
//
//   time_network infer FOLDER    model.onnx on input0.npy and so on; it writes ferry.npy
//   time_network train FOLDER    Adam with bf16 products, on the mean square of the first output
//   time_network lstm            the same for two layers of 512, over 128 steps of 64 samples
//
// With --profile last, each kernel's microseconds and its floor's go to stderr.

#include <cstdio>
#include <ferry/ferry.hpp>
#include <filesystem>

#include "timing.hpp"

using namespace ferry;

namespace {

using Tensors = std::vector<Tensor>;
using Step = std::function<void()>;

Tensors inputs_in(const std::string& folder) {
  Tensors inputs;
  const auto next = [&] { return folder + "/input" + std::to_string(inputs.size()) + ".npy"; };
  while (std::filesystem::exists(next())) inputs.push_back(gpu(read_npy(next())));
  return inputs;
}

template <class Model, class Forward>
Step training(const Model& model, const Tensors& inputs, const Forward& forward) {
  const Optimiser optimiser = setup(Adam{.eta = 1e-5}, model, {.mixed_precision = DType::bf16});
  const auto step = compile([=](const Tensors& given) {
    const auto loss = [&] { return mean(square(f32(forward(model, given)))); };
    update(optimiser, model, with_gradient(loss, model, optimiser).gradients);
  });
  return [=] { step(inputs); };
}

Step step_of(const std::string& job, const std::string& folder) {
  if (job == "lstm") {
    return training(gpu(Chain{LSTM(512, 512), LSTM(512, 512)}), {gpu(randn({64, 128, 512}))},
                    [](const Chain& model, const Tensors& x) { return model(x[0]); });
  }
  const OnnxModel model = gpu(load_onnx(folder + "/model.onnx"));
  const auto first_output = [](const OnnxModel& own, const Tensors& x) { return own.run(x)[0]; };
  if (job == "train") return training(model, inputs_in(folder), first_output);
  const auto run = compile([=](const Tensors& x) { return first_output(model, x); });
  return [=, inputs = inputs_in(folder), is_first = true]() mutable {
    const Tensor y = run(inputs);
    if (std::exchange(is_first, false)) write_npy(folder + "/ferry.npy", f32(cpu(select(y, 0, 0))));
  };
}

}  // namespace

int main(int count, char** given) try {
  std::vector<std::string> arguments(given + 1, given + count);
  const bool profiles = std::erase(arguments, "--profile") > 0;
  const std::string job = arguments.empty() ? "" : arguments[0];
  if (job == "lstm" ? arguments.size() != 1
                    : arguments.size() != 2 || (job != "infer" && job != "train")) {
    throw Error("usage: time_network infer FOLDER | train FOLDER | lstm [--profile]");
  }
  set_allow_tf32(true);
  const Step step = step_of(job, arguments.back());
  const cli::Timing timing = cli::time_step(step, default_device());
  std::printf("{\"ms\": %g, \"first_step_s\": %g, \"reserved_gb\": %.3f}\n", timing.ms,
              timing.first_step_s, default_device().peak_reserved_bytes() / 1e9);
  if (!profiles) return 0;
  for (const KernelTime& one : profile_kernels(step).kernels) {
    std::fprintf(stderr, "%.2f\t%.2f\t%s\t%s\n", 1e6 * one.seconds, 1e6 * one.floor_seconds,
                 one.kernel.c_str(), one.problem.c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
