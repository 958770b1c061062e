#include <fmt/format.h>

#include "matmul.hpp"
#include "plugins/discovery.hpp"

namespace ferry::core::cublas {
namespace {

constexpr const char* get_cublas =
    "Install the cuBLAS for your driver's CUDA, as with `pip install nvidia-cublas-cu12`.";

class CublasExtension final : public CudaLibrary {
 public:
  CublasExtension() : CudaLibrary("cublas", "cuBLAS") {}

 private:
  std::vector<std::string> installs() override {
    std::vector<std::string> files = find_libraries("libcublasLt.so.");
    if (files.empty()) throw Unfit("cuBLAS (libcublasLt.so.N) was not found", get_cublas);
    return files;
  }

  Needs inspect(Examination& examination) override {
    const SharedLibrary loaded(examination.file);
    examination.begin("being asked its version");
    const Call<int, int*> property(loaded, "cublasLtGetProperty");
    int version[3] = {};
    for (int part = 0; part < 3; ++part) property(part, &version[part]);
    examination.note("version", fmt::format("{}.{}.{}", version[0], version[1], version[2]));
    const int major = version[0];
    if (major < 11 || major > 13) {
      throw Unfit(fmt::format("cuBLAS {} is too {}; ferry works with 11, 12 and 13",
                              examination.noted["version"], major < 11 ? "old" : "new"),
                  get_cublas);
    }
    const Api every_symbol{loaded};
    // Its major version is that of its CUDA.
    return {major, major == 13 ? 75 : major == 12 ? 50 : 35, any_newer_gpu};
  }

  std::vector<Problem> trial_problems() override {
    const Operand factors[] = {{DType::f32, row_major_layout({2, 5, 8})},
                               {DType::f32, dense_layout({2, 8, 3}, {0, 2, 1})}};
    return {problem_for(Matmul{}, factors, result_of(Matmul{}, factors))};
  }

  std::vector<Candidate> candidates_on(CudaBackend& device, const Problem& /*problem*/) override {
    std::vector<Candidate> all;
    for (int rank = 0; rank < offers_tried; ++rank) {
      const auto prepare = [this, &device, rank](const Problem& given, const Demands& demands) {
        return prepare_matmul([this]() -> Library& { return library(); }, device, given, demands,
                              rank);
      };
      all.push_back({fmt::format("cublas-{}:heuristic_{}", facts().at("version"), rank), prepare});
    }
    return all;
  }

  Library& library() {
    const std::lock_guard lock(mutex_);
    if (!library_) library_.emplace(SharedLibrary(file()));
    return *library_;
  }

  std::mutex mutex_;
  std::optional<Library> library_;
};

}  // namespace
}  // namespace ferry::core::cublas

FERRY_MODULE(ferry::core::cublas::CublasExtension);
