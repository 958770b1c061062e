#include "install.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "api.hpp"
#include "platform/environment.hpp"
#include "plugins/discovery.hpp"

namespace ferry::core::cudnn {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view library_name = "libcudnn.so.";
constexpr const char* get_cudnn =
    "Install cuDNN 9 for your driver's CUDA, as with `pip install nvidia-cudnn-cu12`, or name its "
    "folder in FERRY_CUDNN_DIR.";

struct Part {
  const char* name;
  const char* version_check = nullptr;
  bool is_optional = false;  ///< Only later releases have it.
};

struct Series {
  int major, oldest_minor;
  /// In the order of loading. The front, libcudnn.so.N, is passed over when there are any: it would
  /// take them from wherever the loader looks first, and abort if one is missing.
  std::vector<Part> parts;
};

/// Null for a major version whose interface ferry does not know.
const Series* series_of(int major) {
  static const auto& known =
      *new std::vector<Series>{{7, 6},
                               {8,
                                1,
                                {{"ops_infer", "cudnnOpsInferVersionCheck"},
                                 {"ops_train", "cudnnOpsTrainVersionCheck"},
                                 {"cnn_infer", "cudnnCnnInferVersionCheck"},
                                 {"cnn_train", "cudnnCnnTrainVersionCheck"}}},
                               {9,
                                0,
                                {{"graph", "cudnnGraphVersionCheck"},
                                 {"engines_tensor_ir", nullptr, true},
                                 {"ext", nullptr, true},
                                 {"engines_precompiled"},
                                 {"engines_runtime_compiled"},
                                 {"heuristic"},
                                 {"ops", "cudnnOpsVersionCheck"},
                                 {"cnn", "cudnnCnnVersionCheck"}}}};
  const auto found = std::find_if(known.begin(), known.end(),
                                  [&](const Series& series) { return series.major == major; });
  return found != known.end() ? &*found : nullptr;
}

/// The number after ".so." in a file's name; zero if there is none.
int major_in_name(const fs::path& file) {
  const std::string name = file.filename();
  const size_t at = name.find(".so.");
  return at == name.npos ? 0 : std::atoi(name.c_str() + at + 4);
}

struct Files {
  std::vector<std::string> present;  ///< In the order of loading.
  std::vector<std::string> missing;
  bool has_first = true;  ///< It is the one that knows the version.
};

Files files_of(const fs::path& front) {
  const Series* series = series_of(major_in_name(front));
  if (series == nullptr || series->parts.empty()) return {{front}};
  Files files;
  for (const Part& part : series->parts) {
    const std::string name = fmt::format("libcudnn_{}.so.{}", part.name, series->major);
    std::error_code unreadable;
    if (fs::exists(front.parent_path() / name, unreadable)) {
      files.present.push_back(front.parent_path() / name);
    } else if (!part.is_optional) {
      files.has_first = !files.present.empty() && files.has_first;
      files.missing.push_back(name);
    }
  }
  return files;
}

Install check_version(const SharedLibrary& library, Examination& examination) {
  const size_t number = library.symbol<size_t()>("cudnnGetVersion")();
  const size_t per_major = number >= 90000 ? 10000 : 1000;
  const auto major = static_cast<int>(number / per_major);
  const auto minor = static_cast<int>(number % per_major / 100);
  const std::string version = fmt::format("{}.{}.{}", major, minor, number % 100);
  examination.note("version", version);

  const Series* series = series_of(major);
  if (series == nullptr || minor < series->oldest_minor) {
    throw Unfit(
        fmt::format("cuDNN {} (version {}) is too {}; ferry works with 7.6, 8.1 to 8.9, and "
                    "any 9",
                    version, number, major > 9 ? "new" : "old"),
        get_cudnn);
  }
  if (const int named = major_in_name(examination.file); named != major) {
    throw Unfit(fmt::format("it is named as cuDNN {}, but holds {}", named, version),
                "Remove the link or copy, which hides a difference that matters.");
  }
  return {major, minor};
}

/// Each part compares itself with those that it depends on.
void check_parts_agree(const SharedLibrary& last, const Series& series, const fs::path& front) {
  for (const Part& part : series.parts) {
    if (part.version_check == nullptr) continue;
    const int status = Call<>(last, part.version_check).attempt();
    if (status == 0) continue;
    throw Unfit(fmt::format("libcudnn_{}.so.{} does not match the other parts in {}: {}", part.name,
                            series.major, front.parent_path().string(), explain(status)),
                "Delete every libcudnn file in that folder, and install one release there.");
  }
}

/// cuDNN opens cuBLAS by name at some later call, and aborts if it cannot.
std::string find_companion(const std::string& name, const fs::path& front, int cuda_major) {
  std::vector<std::string> copies = mapped_libraries_named(name);
  const std::string wheel = fmt::format("../../cu{}/lib", cuda_major);
  for (const char* nearby : {"", "../../cublas/lib", wheel.c_str()}) {
    if (copies.empty()) copies = libraries_in(front.parent_path() / nearby, name);
  }
  if (copies.empty()) copies = find_libraries(name);
  if (!copies.empty()) return copies[0];
  throw Unfit(fmt::format("it needs {}, which was not found", name),
              fmt::format("Install the cuBLAS of CUDA {0}, as with `pip install nvidia-cublas{1}`.",
                          cuda_major, cuda_major < 13 ? fmt::format("-cu{}", cuda_major) : ""));
}

constexpr const char* companions[] = {"libcublasLt", "libcublas"};

}  // namespace

std::vector<std::string> find_installs() {
  if (const fs::path folder = environment("FERRY_CUDNN_DIR"); !folder.empty()) {
    for (const fs::path& place : {folder, folder / "lib", folder / "lib64"}) {
      if (auto files = libraries_in(place, library_name); !files.empty()) return files;
    }
    throw Unfit(fmt::format("there is no libcudnn.so.N in {} (FERRY_CUDNN_DIR)", folder.string()),
                "Name the folder that holds cuDNN's libraries, or unset FERRY_CUDNN_DIR.");
  }
  // The first copy of a name serves everyone in a process, so one that is there is the only choice.
  if (const auto mapped = mapped_libraries_named("libcudnn"); !mapped.empty()) {
    const fs::path part = mapped[0];
    return {part.parent_path() / fmt::format("{}{}", library_name, major_in_name(part))};
  }
  std::vector<std::string> files = find_libraries(library_name);
  if (files.empty()) throw Unfit("cuDNN (libcudnn.so.N) was not found", get_cudnn);
  return files;
}

Install inspect_install(Examination& examination) {
  const fs::path front = examination.file;
  const Files files = files_of(front);
  const Unfit incomplete(
      fmt::format("{} lacks {}", front.parent_path().string(), fmt::join(files.missing, ", ")),
      "Reinstall cuDNN, so that all its parts are in that one folder.");
  // Said now, because the front may abort when it is asked for its version.
  if (!files.missing.empty()) examination.reject(incomplete);
  const SharedLibrary first(files.has_first ? files.present[0] : examination.file);
  examination.begin("being asked its version");
  Install install = check_version(first, examination);
  if (!files.missing.empty()) throw Unfit(incomplete);

  examination.begin("loading its parts");
  const SharedLibrary last = load(front, {});
  check_parts_agree(last, *series_of(install.major), front);
  const Api every_symbol{last};

  install.cuda_major = static_cast<int>(last.symbol<size_t()>("cudnnGetCudartVersion")() / 1000);
  const int companions_needed = install.major == 8 ? 2 : install.major == 9 ? 1 : 0;
  for (const char* companion : std::span(companions, companions_needed)) {
    const std::string name = fmt::format("{}.so.{}", companion, install.cuda_major);
    examination.begin("loading " + name);
    examination.note(companion,
                     SharedLibrary(find_companion(name, front, install.cuda_major)).path());
  }
  return install;
}

SharedLibrary load(const std::string& file, const Facts& facts) {
  check_for_strays(file);
  std::vector<SharedLibrary> parts;
  for (const std::string& part : files_of(file).present) parts.emplace_back(part);
  check_for_strays(file);
  if (parts.empty()) throw DeviceError(fmt::format("the parts of {} are gone", file));
  for (const char* companion : companions) {
    const auto path = facts.find(companion);
    if (path == facts.end()) continue;
    if (mapped_libraries_named(fs::path(path->second).filename().string()).empty()) {
      const SharedLibrary loaded(path->second);
    }
  }
  return parts.back();
}

void check_for_strays(const std::string& file) {
  const fs::path folder = fs::path(file).parent_path();
  for (const fs::path part : mapped_libraries_named("libcudnn")) {
    std::error_code absent;
    if (major_in_name(part) != major_in_name(file) ||
        fs::equivalent(part, folder / part.filename(), absent)) {
      continue;
    }
    throw Unfit(fmt::format("{} is mixed with {} from another install", file, part.string()),
                "Remove one of the two installs from the loader's path, or reinstall the first so "
                "that it has every part.");
  }
}

}  // namespace ferry::core::cudnn
