#include "hub/cache.hpp"

#include <fmt/format.h>

#include <fstream>
#include <thread>

#include "ferry/error.hpp"
#include "hub/names.hpp"
#include "io/text_file.hpp"
#include "platform/files.hpp"

namespace ferry::hub {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_cache(const fs::path& path, const std::string& reason) {
  throw FileError(fmt::format("Cannot write {}: {}. HF_HOME names another place for the cache.",
                              path.string(), reason));
}

void write_if_possible(const fs::path& path, const std::string& text) {
  try {
    make_folder(path.parent_path());
    write_text_file(path, text);
  } catch (const FileError&) {
    // The server can be asked again.
  }
}

}  // namespace

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) refuse_cache(path, error.message());
}

Cache::Cache(const fs::path& root, const std::string& model) {
  std::string name = "models--" + model;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

fs::path Cache::snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
fs::path Cache::blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

std::optional<std::string> Cache::commit_of(const std::string& revision) const {
  std::string commit = revision;
  if (!is_commit(revision)) std::ifstream(folder_ / "refs" / revision) >> commit;
  if (is_commit(commit) && core::is_folder(snapshot(commit))) return commit;
  return std::nullopt;
}

bool Cache::is_known_absent(const std::string& commit, const std::string& file) const {
  return core::is_file(folder_ / ".no_exist" / commit / file);
}

void Cache::note_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) write_if_possible(folder_ / "refs" / revision, commit);
}

void Cache::note_absent(const std::string& commit, const std::string& file) const {
  write_if_possible(folder_ / ".no_exist" / commit / file, "");
}

void Cache::lock_blob(const std::string& etag, core::LockFile& lock,
                      const std::function<void()>& on_wait) const {
  make_folder(locks_);
  const fs::path path = locks_ / (etag + ".lock");
  constexpr int tries_a_second = 20;
  for (int64_t tries = 0; const auto refusal = lock.take(path); ++tries) {
    if (!refusal->is_held) refuse_cache(path, refusal->reason);
    if (tries % tries_a_second == 0) on_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(1000 / tries_a_second));
  }
}

void Cache::link(const std::string& etag, const std::string& commit,
                 const std::string& file) const {
  const fs::path path = snapshot(commit) / file;
  if (core::is_file(path)) return;
  make_folder(path.parent_path());
  std::error_code error;
  fs::remove(path, error);  // A link whose blob was deleted.
  fs::create_symlink(blob(etag).lexically_relative(path.parent_path()), path, error);
  if (core::is_file(path)) return;
  // On a file system without links the snapshot holds the file itself, as huggingface_hub's does.
  fs::rename(blob(etag), path, error);
  if (error) refuse_cache(path, error.message());
}

}  // namespace ferry::hub
