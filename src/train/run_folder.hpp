#pragma once

#include <memory>
#include <string>
#include <vector>

#include "platform/lock_file.hpp"

namespace ferry::runs {

/// The folder of a run's files, which this process has to itself. If the run saves nothing, the
/// folders that were made for it go again.
class RunFolder {
 public:
  static constexpr const char* checkpoint = "checkpoint.safetensors";
  static constexpr const char* model = "model.safetensors";
  static constexpr const char* metrics = "metrics.csv";
  static constexpr const char* report = "report.html";
  /// A run's settings, until its first checkpoint. Any other files beside it are an older run's.
  static constexpr const char* started = ".ferry.started";

  /// What to do about a run that is in the folder already.
  enum class Earlier { refuse, overwrite, resume };

  /// Throws if the folder cannot be written, or another run is using it.
  RunFolder(const std::string& folder, Earlier earlier);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// Takes the first of runs/NAME-1, runs/NAME-2, ... that does not exist.
  static std::unique_ptr<RunFolder> numbered(const std::string& name);
  /// The folders runs/NAME-N, by when they were last trained in. Any name matches an empty one.
  /// Throws if there are none.
  static std::vector<std::string> latest_first(const std::string& name);

  /// The model in a run's folder. Any other path stays as it is.
  static std::string model_at(const std::string& path);

  /// Writes `started`, which only a process that is killed leaves behind.
  void start(const std::string& settings);
  /// For after each checkpoint. The first ends the start, and removes these files of an overwritten
  /// run. Whatever gets such a name later is the user's.
  void take_over(std::initializer_list<const char*> stale) const;
  /// Throws if one of these is there, since it would be read as a part of what the run saves.
  void require_absent(std::initializer_list<const char*> files) const;

  const std::string& folder() const { return folder_; }
  std::string path(const char* file) const;
  bool has(const char* file) const;
  /// Replaces the file atomically.
  void write(const char* file, const std::string& text) const;
  void remove(const char* file) const;

 private:
  /// Once this has run, the destructor tidies up after a public constructor that throws.
  RunFolder(std::string folder, std::vector<std::string> made)
      : folder_(std::move(folder)), made_(std::move(made)) {}

  void lock();
  bool holds_pretrained_model() const;
  void check(Earlier earlier) const;

  std::string folder_;
  std::vector<std::string> made_;  ///< The innermost first.
  core::LockFile lock_;
  bool has_started_ = false;
};

}  // namespace ferry::runs
