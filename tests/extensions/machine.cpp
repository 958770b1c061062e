#include "machine.hpp"

#include <elf.h>
#include <fmt/format.h>
#include <sys/wait.h>

#include <fstream>
#include <sstream>

#include "ferry/error.hpp"
#include "plugins/discovery.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;

std::string contents_of(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

fs::path new_folder() {
  std::string name = fs::temp_directory_path() / "ferry-XXXXXX";
  return mkdtemp(name.data());
}

}  // namespace

Machine::Machine() : root(new_folder()) {
  variables = {{"FERRY_LIBRARY_PATH", fmt::format("{0}/first:{0}/second", root.string())},
               {"FERRY_CACHE_DIR", root / "cache"},
               {"OCL_ICD_VENDORS", root / "vendors"},
               {"VK_DRIVER_FILES", root / "drivers"}};
}

Machine::~Machine() { fs::remove_all(root); }

std::string Machine::install(const std::string& fake, const std::string& path,
                             const std::string& settings) {
  const fs::path file = root / path;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary)
      << contents_of(fmt::format("{}/tests/fakes/{}.so", FERRY_BUILD_DIR, fake)) << "FAKE "
      << settings;
  return file;
}

std::string Machine::install_driver(const std::string& settings) {
  return install("cuda", "first/libcuda.so.1", settings);
}

std::string Machine::install_cudnn(int major, const std::string& settings,
                                   const std::string& folder) {
  const std::map<int, std::vector<std::string>> parts = {
      {8, {"ops_infer", "ops_train", "cnn_infer", "cnn_train"}},
      {9, {"graph", "engines_precompiled", "engines_runtime_compiled", "heuristic", "ops", "cnn"}}};
  const std::map<int, int> versions = {{7, 7605}, {8, 8907}, {9, 90100}};
  // The first setting of a name is the one that counts.
  const std::string all =
      fmt::format("{} version={}", settings, versions.contains(major) ? versions.at(major) : 0);
  if (parts.contains(major)) {
    for (const std::string& part : parts.at(major)) {
      install("cudnn", fmt::format("{}/libcudnn_{}.so.{}", folder, part, major), all);
    }
    install("cublas", folder + "/libcublasLt.so.12", "");
    install("cublas", folder + "/libcublas.so.12", "");
  }
  return install("cudnn", fmt::format("{}/libcudnn.so.{}", folder, major), all);
}

void Machine::use_real(const std::string& extension) {
  variables.clear();
  is_real_ = true;
  // Asked in this order, a machine with no GPU never examines the libraries that need one.
  for (const std::string& name : {is_device_kind(extension) ? extension : "cuda", extension}) {
    if (const auto status = status_of(name); !status.functional) GTEST_SKIP() << status.reason;
  }
}

void Machine::edit(const std::string& file, const std::function<void(std::string&)>& change) {
  std::string bytes = contents_of(file);
  change(bytes);
  std::ofstream(file, std::ios::binary) << bytes;
}

void Machine::remove_symbol(const std::string& file, const std::string& symbol) {
  edit(file, [&](std::string& bytes) { bytes.at(bytes.find(symbol + '\0')) = '_'; });
}

void Machine::make_foreign(const std::string& file) {
  edit(file, [](std::string& bytes) { bytes[offsetof(Elf64_Ehdr, e_machine)] = EM_PPC64; });
}

Outcome Machine::in_child(const std::function<void()>& program) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    for (const char* variable :
         {"FERRY_DEVICE", "FERRY_DISABLE", "FERRY_QUIET", "FERRY_LOG", "FERRY_CUDNN_DIR",
          "CUDA_VISIBLE_DEVICES", "OCL_ICD_FILENAMES", "VK_ICD_FILENAMES", "RUSTICL_ENABLE"}) {
      if (!is_real_) unsetenv(variable);
    }
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    if (freopen((root / "out").c_str(), "w", stdout) == nullptr) std::abort();
    if (freopen((root / "err").c_str(), "w", stderr) == nullptr) std::abort();
    const testing::TestResult& result =
        *testing::UnitTest::GetInstance()->current_test_info()->result();
    const int failures_before = result.total_part_count();
    try {
      program();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::exit(result.total_part_count() > failures_before ? 1 : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          contents_of(root / "out"), contents_of(root / "err")};
}

std::string Machine::run(const std::function<void()>& program) {
  const Outcome outcome = in_child(program);
  EXPECT_EQ(outcome.exit_code, 0) << outcome.out << outcome.err;
  return outcome.err;
}

Outcome Machine::run_command(std::vector<std::string> arguments, const std::string& program) {
  return in_child([&] {
    arguments.insert(arguments.begin(), program);
    std::vector<char*> words(arguments.size() + 1);
    for (size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
    execv(words[0], words.data());
    FAIL() << "cannot run " << program;
  });
}

ExtensionStatus Machine::status_of(const std::string& extension) {
  const fs::path file = root / "status";
  const std::string printed = run([&] {
    const ExtensionStatus status = extension_status(extension);
    std::ofstream(file) << status.functional << ' ' << std::quoted(status.path)
                        << std::quoted(status.version) << std::quoted(status.reason)
                        << std::quoted(status.fix);
  });
  EXPECT_EQ(printed, "");
  ExtensionStatus status;
  std::ifstream(file) >> status.functional >> std::quoted(status.path) >>
      std::quoted(status.version) >> std::quoted(status.reason) >> std::quoted(status.fix);
  EXPECT_EQ(status.fix.empty(), status.functional) << status.reason;
  return status;
}

std::string error_from(const std::function<void()>& action) {
  try {
    action();
  } catch (const DeviceError& error) {
    return error.what();
  }
  return "";
}

GpuBackend& device_of(const std::string& extension) {
  const std::vector<Backend*> devices = extension_devices(extension);
  if (devices.empty()) throw DeviceError(extension_status(extension).reason);
  return static_cast<GpuBackend&>(*devices[0]);
}

bool is_loaded(const std::string& prefix) { return !mapped_libraries_named(prefix).empty(); }

std::string error_after_fork(const std::function<void()>& action) {
  int ends[2];
  if (pipe(ends) != 0) return "no pipe";
  if (fork() == 0) {
    alarm(5);
    dprintf(ends[1], "%s", error_from(action).c_str());
    _exit(0);
  }
  close(ends[1]);
  char message[1024] = {};
  return read(ends[0], message, sizeof message - 1) > 0 ? message : "";
}

}  // namespace ferry::core
