#include "data/files/picture_check.hpp"

#include <algorithm>
#include <atomic>
#include <limits>

#include "base/faults.hpp"
#include "base/parallel.hpp"
#include "io/images/picture.hpp"
#include "platform/forks.hpp"
#include "platform/stopwatch.hpp"
#include "platform/threads/threads.hpp"

namespace ferry {
namespace {

/// A million photographs would take as long as an epoch, at every start and on every rank.
constexpr double seconds_before_training = 5;
constexpr double no_limit = std::numeric_limits<double>::infinity();
/// `fork` waits for a round to end.
constexpr size_t pictures_per_thread_and_round = 32;

/// Empty if it has none.
std::string fault_of(const std::string& path) {
  try {
    decode_picture(path, read_picture_file(path).view, {.shrink = no_limit, .ignore_alpha = true});
    return {};
  } catch (const FileError& error) {
    return error.what();
  }
}

/// It gives up after that long, unless it has found any.
std::vector<std::string> faults_in(const std::vector<std::string>& paths, size_t threads,
                                   double seconds) {
  const core::Stopwatch watch;
  // Each round takes pictures from all over the list, so it soon meets a folder of broken ones.
  const size_t rounds = paths.size() / (threads * pictures_per_thread_and_round) + 1;
  std::vector<std::string> faults(paths.size());
  std::atomic<bool> has_found = false;
  for (size_t round = 0; round < rounds && (has_found || watch.seconds() < seconds); ++round) {
    core::for_each_on_threads((paths.size() - round + rounds - 1) / rounds, threads, [&](size_t i) {
      const size_t index = round + i * rounds;
      faults[index] = fault_of(paths[index]);
      if (!faults[index].empty()) has_found = true;
    });
  }
  std::erase(faults, "");
  return faults;
}

FileError error_for(const std::vector<std::string>& faults) {
  return core::all_faults(faults, "pictures cannot be read. Mend or remove them");
}

}  // namespace

struct PictureCheck::Files {
  std::vector<std::string> paths;
  /// Taken when the data is opened, since on a loader's thread it would be 1.
  const size_t threads = core::thread_count();
  std::mutex mutex;
  std::vector<std::string> faults;

  /// The error for all the pictures, once one has failed with that message.
  FileError error_with(const std::string& message) {
    const core::Lock lock(mutex);
    const auto is_known = [&] { return std::ranges::find(faults, message) != faults.end(); };
    if (!is_known()) faults = faults_in(paths, threads, no_limit);
    if (!is_known()) faults.push_back(message);
    return error_for(faults);
  }
};

PictureCheck::PictureCheck(const Inputs* train, const Inputs* test) {
  std::vector<std::string> paths = train->picture_files();
  if (test != nullptr) std::ranges::move(test->picture_files(), std::back_inserter(paths));
  if (paths.empty()) return;
  // The test set may be the training set.
  std::ranges::sort(paths);
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  files_ = std::make_shared<Files>();
  files_->paths = std::move(paths);
  const auto faults = faults_in(files_->paths, files_->threads, seconds_before_training);
  if (!faults.empty()) throw error_for(faults);
}

detail::Samples PictureCheck::guarded(detail::Samples samples) const {
  if (files_ == nullptr || !samples.one) return samples;
  samples.one = [files = files_, one = std::move(samples.one)](int64_t index) {
    try {
      return one(index);
    } catch (const FileError& error) {
      throw files->error_with(error.what());
    }
  };
  return samples;
}

}  // namespace ferry
