#pragma once

#include <map>
#include <mutex>

#include "device/cuda/cuda_backend.hpp"
#include "plugins/probe.hpp"

namespace ferry::core {

/// An extension for one of NVIDIA's libraries, which works on the cuda extension's devices.
/// Its status and its list of candidates come from the probe; only preparing one loads the library.
class CudaLibrary : public Extension {
 public:
  ExtensionStatus status() final;
  std::vector<Candidate> candidates(Backend& device, const Problem& problem) final;
  void examine(Examination& examination) override;

 protected:
  /// What an install can work with.
  struct Needs {
    int cuda_major;
    int oldest_gpu, newest_gpu;  ///< Compute capabilities.
  };
  static constexpr int any_newer_gpu = 10000;

  /// The extension's name, and the library's as people write it.
  CudaLibrary(std::string name, std::string title)
      : name_(std::move(name)), title_(std::move(title)) {}

  /// The chosen install, once `status` has been asked.
  const std::string& file() const { return file_; }
  const Facts& facts() const { return facts_; }

 private:
  /// The files to try, the best first. Throws Unfit if there is none.
  virtual std::vector<std::string> installs() = 0;
  /// In the child: loads the install, notes its "version", and checks all that needs no GPU.
  virtual Needs inspect(Examination& examination) = 0;
  /// Tiny bare f32 problems that any working install solves.
  virtual std::vector<Problem> trial_problems() = 0;
  virtual std::vector<Candidate> candidates_on(CudaBackend& device, const Problem& problem) = 0;

  void check_against_driver(const Needs& needs, Examination& examination);

  std::string name_, title_, file_;
  Facts facts_;
};

/// A library's handles for one device, each used by one thread at a time. Captures have their own,
/// since a handle has streams of its own that a capture draws in.
class LibraryHandles {
 public:
  explicit LibraryHandles(std::function<void*()> create) : create_(std::move(create)) {}

  /// Calls `work(handle, stream)` in the device's context.
  void use(CudaBackend& device, const std::function<void(void* handle, void* stream)>& work);

 private:
  struct Guarded {
    std::mutex mutex;
    void* handle = nullptr;
  };

  std::function<void*()> create_;
  std::mutex mutex_;
  std::map<CudaBackend*, std::array<Guarded, 2>> handles_;
};

/// NVIDIA's libraries want a workspace aligned beyond `buffer_alignment`. This much more than they
/// ask for leaves room for `aligned_workspace`.
constexpr int64_t workspace_alignment = 256;
void* aligned_workspace(Buffer workspace);

/// Where an operand's first element is.
inline void* address_of(const Operand& operand, Buffer buffer) {
  return (buffer + operand.layout.offset * size_of(operand.dtype)).address();
}

/// A library's alpha or beta: a double for f64, and a float for the other dtypes.
const void* scale_factor(bool one, DType dtype);

}  // namespace ferry::core
