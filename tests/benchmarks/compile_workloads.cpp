// Has the first Vulkan driver that the loader finds compile the kernels of `ferry time`'s
// workloads or the zoo's bert-infer, and runs none of them. scripts/check_radv.py gives it AMD's
// compiler, with no GPU.
//
//   compile_workloads WORKLOAD DTYPE

#include <fmt/format.h>

#include <cstring>

#include "../../cli/time/llama.hpp"
#include "../../ext/vulkan/drivers.hpp"
#include "../../ext/vulkan/pipeline.hpp"
#include "../support/stand_in_gpu.hpp"
#include "tensor/data.hpp"

namespace ferry::core {
namespace {

/// Its memory is only addresses, and all that is read from it is zeros.
class IdleGpu final : public GpuBackend {
 public:
  explicit IdleGpu(const vulkan::Hardware& hardware)
      : GpuBackend(DeviceKind::other_gpu, "idle"), hardware_(hardware) {}

  std::string description() const override { return hardware_.model; }
  int64_t memory_bytes() const override { return int64_t{1} << 40; }
  const GpuTarget& target() const override { return hardware_.target; }
  void* allocate(int64_t bytes) override { return reinterpret_cast<void*>(next_.fetch_add(bytes)); }
  void release(void* /*handle*/) noexcept override {}
  void upload(Buffer /*to*/, const void* /*from*/, int64_t /*bytes*/) override {}
  void download(void* to, Buffer /*from*/, int64_t bytes) override { std::memset(to, 0, bytes); }
  void copy(Buffer /*to*/, Buffer /*from*/, int64_t /*bytes*/) override {}
  void synchronize() override {}

  /// One at a time, so that what the driver prints follows the kernel's name.
  std::shared_ptr<const GpuProgram> build(const KernelSource& source) override {
    const std::lock_guard lock(mutex_);
    fmt::print(stderr, "\nferry's kernel {}\n", source.name);
    vulkan::create_pipeline(context_, source, name());
    return std::make_shared<IdleProgram>();
  }

 private:
  const vulkan::Hardware hardware_;
  const vulkan::Context context_{hardware_};
  std::atomic<intptr_t> next_ = 1 << 20;
  std::mutex mutex_;
};

std::function<Tensor()> step_of(const std::string& name, const Device& device, DType dtype) {
  for (const cli::Workload& work : cli::workloads()) {
    if (work.name == name)
      return cli::Trial(work, work.model(), device, dtype, cli::Running::checked, Ranks()).step;
  }
  // Every layer has the same kernels.
  if (name == "bert-infer") {
    constexpr const char* two_layers_of_bert = R"({
      "model_type": "bert", "architectures": ["BertModel"], "vocab_size": 30522, "num_hidden_layers": 2,
      "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12,
      "max_position_embeddings": 512})";
    const auto features =
        [model = random_language_model(two_layers_of_bert, {.device = device, .dtype = dtype})](
            const Tensor& ids, const Tensor& mask) { return model.features(ids, {.mask = mask}); };
    const Tensor ids = randint(0, 30000, {32, 384}, {.device = device});
    return cli::step_of(features, cli::Running::checked, ids, ids > 0);
  }
  constexpr const char* two_layers_of_llama = R"({
    "model_type": "llama", "vocab_size": 128256, "tie_word_embeddings": true, "num_hidden_layers": 2,
    "hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8,
    "max_position_embeddings": 131072})";
  const LanguageModel model =
      random_language_model(two_layers_of_llama, {.device = device, .dtype = dtype});
  return cli::llama_step(name, model, 1, cli::Running::pure, Ranks());
}

}  // namespace
}  // namespace ferry::core

int main(int argc, char** argv) {
  using namespace ferry;
  using namespace core::vulkan;
  if (argc != 3) return 2;
  try {
    const Api& api = start_instance("libvulkan.so.1", {});
    const Hardware hardware(
        api, listed<VkPhysicalDevice>(api.EnumeratePhysicalDevices, api.source.instance).at(0));
    const Device device = Internals::device(*new core::IdleGpu(hardware));
    fmt::print("{}\n", device.description());
    core::step_of(argv[1], device, argv[2] == std::string("f16") ? DType::f16 : DType::bf16)();
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
