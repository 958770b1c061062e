#include <fmt/format.h>

#include "convolution.hpp"
#include "epilogue.hpp"
#include "install.hpp"
#include "platform/environment.hpp"

namespace ferry::core::cudnn {
namespace {

class CudnnExtension final : public CudaLibrary {
 public:
  CudnnExtension() : CudaLibrary("cudnn", "cuDNN") {}

  void examine(Examination& examination) override {
    try {
      CudaLibrary::examine(examination);
    } catch (const Error&) {
      // A part that it opened late, from elsewhere, is the better explanation.
      check_for_strays(examination.file);
      throw;
    }
    check_for_strays(examination.file);
  }

 private:
  std::vector<std::string> installs() override { return find_installs(); }

  Needs inspect(Examination& examination) override {
    const auto [major, minor, cuda_major] = inspect_install(examination);
    if (major == 7) return {cuda_major, 30, 75};
    if (major == 8) return {cuda_major, 35, minor >= 6 ? 90 : 89};
    return {cuda_major, minor >= 11 ? 75 : 50, cuda_major >= 12 ? any_newer_gpu : 90};
  }

  std::vector<Problem> trial_problems() override {
    Convolution op{.input = {2, 4, 5, 5},
                   .weight = {8, 4, 3, 3},
                   .output = {2, 8, 5, 5},
                   .stride = {1, 1},
                   .dilation = {1, 1},
                   .pad = {1, 1}};
    const auto problem = [&](Direction direction, const Shape& first, const Shape& second) {
      const auto operand = [](const Shape& shape) {
        return Operand{DType::f32, dense_layout(shape, channels_last_order(4))};
      };
      op.direction = direction;
      return problem_for(op, std::array{operand(first), operand(second)},
                         operand(op.result_shape()));
    };
    return {problem(Direction::forward, op.input, op.weight),
            problem(Direction::data_gradient, op.output, op.weight),
            problem(Direction::weight_gradient, op.input, op.output)};
  }

  std::vector<Candidate> candidates_on(CudaBackend& device, const Problem& problem) override {
    std::vector<Candidate> all;
    const auto add = [&](Algorithm algorithm, bool fuses) {
      const auto prepare = [this, &device, algorithm](const Problem& given,
                                                      const Demands& demands) {
        return prepare_convolution([this]() -> Library& { return library(); }, device, given,
                                   demands, algorithm);
      };
      all.push_back({fmt::format("cudnn-{}:{}{}", facts().at("version"), algorithm.name,
                                 fuses ? "_fused" : ""),
                     prepare, fuses});
    };
    if (epilogue_of(problem)) add(fused_algorithm(), true);
    for (const Algorithm& each : algorithms_for(std::get<Convolution>(problem.root).direction)) {
      add(each, false);
    }
    return all;
  }

  Library& library() {
    const std::lock_guard lock(mutex_);
    try {
      if (!library_) library_.emplace(load(file(), facts()), std::stoi(facts().at("version")));
    } catch (const DeviceError& error) {
      warn_once(fmt::format("going on without cudnn: {}", error.what()));
      throw;
    }
    return *library_;
  }

  std::mutex mutex_;
  std::optional<Library> library_;
};

}  // namespace
}  // namespace ferry::core::cudnn

FERRY_MODULE(ferry::core::cudnn::CudnnExtension);
