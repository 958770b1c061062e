#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "plugins/extension.hpp"

namespace ferry::core {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

struct Outcome {
  int exit_code;  ///< 128 more than the signal, if there was one.
  std::string out, err;
};

/// A machine that has only the libraries which a test puts on it. What ferry finds holds for a
/// whole process, so the test's own process never looks: each run of a program is a child.
class Machine : public testing::Test {
 protected:
  Machine();
  ~Machine() override;

  /// Copies one of tests/fakes to a path under `root`, and returns the whole path. The folders
  /// "first" and "second" are searched.
  std::string install(const std::string& fake, const std::string& path,
                      const std::string& settings);
  std::string install_driver(const std::string& settings = "");
  /// Every part, and the cuBLAS that it needs. Returns the path of libcudnn.so.N.
  std::string install_cudnn(int major, const std::string& settings = "",
                            const std::string& folder = "first");
  /// Shows programs the libraries that are really installed. Skips the test unless the extension
  /// then works.
  void use_real(const std::string& extension);
  /// Changes a file's bytes.
  static void edit(const std::string& file, const std::function<void(std::string&)>& change);
  static void remove_symbol(const std::string& file, const std::string& symbol);
  static void make_foreign(const std::string& file);

  /// Runs a program whose expectations must hold, and returns its stderr.
  std::string run(const std::function<void()>& program);
  Outcome run_command(std::vector<std::string> arguments,
                      const std::string& program = FERRY_BUILD_DIR "/bin/ferry");
  /// As a new program finds it, which must print nothing.
  ExtensionStatus status_of(const std::string& extension);

  const std::filesystem::path root;
  std::map<std::string, std::string> variables;

 private:
  Outcome in_child(const std::function<void()>& program);

  bool is_real_ = false;
};

/// The message of the DeviceError that it throws; empty if it does not.
std::string error_from(const std::function<void()>& action);

/// The first device of an extension, which must have one.
GpuBackend& device_of(const std::string& extension);

/// Is a library whose name starts so in this process?
bool is_loaded(const std::string& prefix);

/// Forks, and returns what the action throws in the child.
std::string error_after_fork(const std::function<void()>& action);

}  // namespace ferry::core
