#include "base/mapping.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>

#include "base/forks.hpp"
#include "base/memory.hpp"

namespace ferry::core {
namespace {

FileError changed(const std::string& path) {
  return FileError(fmt::format(
      "{} changed while it was being read. Write new contents to another file, and rename that.",
      path));
}

/// A descriptor follows its file through renames. -1 if the process has few to spare.
int spare_descriptor(const InputFile& file) {
  rlimit most{};
  ::getrlimit(RLIMIT_NOFILE, &most);
  return file.descriptor() < most.rlim_cur / 4 ? ::fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0)
                                               : -1;
}

struct Mapping {
  explicit Mapping(const InputFile& file)
      : path(file.path()),
        absolute_path(std::filesystem::absolute(path)),
        version(file),
        size(file.size()),
        descriptor(spare_descriptor(file)) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  void check() const {
    struct stat now {};
    const int failed =
        descriptor >= 0 ? ::fstat(descriptor, &now) : ::stat(absolute_path.c_str(), &now);
    if (failed == 0 && version.is_same_file(now) && !version.is_same_version(now)) {
      throw changed(path);
    }
    if (!has_lost_pages) return;
    throw FileError(fmt::format("Cannot read {}: it was cut short, or its disk failed.", path));
  }

  const std::string path, absolute_path;
  const FileVersion version;
  const size_t size;
  const int descriptor;
  char* start = nullptr;
  std::atomic<bool> has_lost_pages = false;
};

/// No thread reads a mapping while it holds the mutex, so the handler of its fault may take it.
std::mutex mutex;
/// By their starts, the last first. Never destroyed, since static objects may hold mappings.
std::map<const void*, Mapping*, std::greater<>>* mappings = nullptr;
std::atomic<int64_t> mapping_count = 0;
struct sigaction earlier_action;

Mapping::~Mapping() {
  if (was_forked_midway()) return;
  if (descriptor >= 0) ::close(descriptor);
  if (start == nullptr) return;
  {
    const Lock lock(mutex);
    mapping_count -= mappings->erase(start);
  }
  ::munmap(start, size);
}

/// The caller holds the mutex.
Mapping* mapping_at(const void* address) {
  const auto found = mappings->lower_bound(address);
  if (found == mappings->end()) return nullptr;
  return address < found->second->start + found->second->size ? found->second : nullptr;
}

bool fill_with_zeros(const void* address) {
  const std::lock_guard lock(mutex);
  Mapping* mapping = mapping_at(address);
  if (mapping == nullptr) return false;
  mapping->has_lost_pages = true;
  return ::mmap(mapping->start, mapping->size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS,
                -1, 0) != MAP_FAILED;
}

void on_bus_error(int number, siginfo_t* details, void* context) {
  if (details->si_code == BUS_ADRERR && fill_with_zeros(details->si_addr)) return;
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    ::sigaction(number, &earlier_action, nullptr);
    std::raise(number);
  } else if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(number, details, context);
  } else {
    earlier_action.sa_handler(number);
  }
}

void enlist(Mapping& mapping, void* start) {
  const Lock lock(mutex);
  if (mappings == nullptr) {
    mappings = new std::remove_pointer_t<decltype(mappings)>;
    struct sigaction action {};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    ::sigaction(SIGBUS, &action, &earlier_action);
  }
  mapping.start = static_cast<char*>(start);
  mappings->emplace(start, &mapping);
  ++mapping_count;
}

/// It lasts for as long as the caller keeps the address valid.
const Mapping* find_mapping(const void* address) {
  if (mapping_count == 0) return nullptr;
  const Lock lock(mutex);
  return mapping_at(address);
}

}  // namespace

FileVersion::FileVersion(const InputFile& file) {
  if (::fstat(file.descriptor(), &status_) != 0 || status_.st_size != file.size()) {
    throw changed(file.path());
  }
}

void FileVersion::check(const InputFile& file) const {
  const FileVersion now(file);
  if (!is_same_file(now.status_) || !is_same_version(now.status_)) throw changed(file.path());
}

bool FileVersion::is_same_file(const struct stat& now) const {
  return now.st_dev == status_.st_dev && now.st_ino == status_.st_ino;
}

bool FileVersion::is_same_version(const struct stat& now) const {
  return now.st_size == status_.st_size && now.st_mtim.tv_sec == status_.st_mtim.tv_sec &&
         now.st_mtim.tv_nsec == status_.st_mtim.tv_nsec;
}

std::shared_ptr<const void> map_whole(const InputFile& file) {
  const auto mapping = std::make_shared<Mapping>(file);
  void* start = ::mmap(nullptr, mapping->size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (start == MAP_FAILED && errno == ENOMEM) {
    throw OutOfMemoryError(
        fmt::format("Cannot map {}: {}", file.path(), out_of_host_memory(file.size()).what()));
  }
  if (start == MAP_FAILED) {
    throw FileError(fmt::format("Cannot read {}: {}.", file.path(), std::strerror(errno)));
  }
  enlist(*mapping, start);
  return {mapping, start};
}

bool is_mapped(const void* address) { return find_mapping(address) != nullptr; }

void check_mapping_at(const void* address) {
  if (const Mapping* mapping = find_mapping(address)) mapping->check();
}

}  // namespace ferry::core
