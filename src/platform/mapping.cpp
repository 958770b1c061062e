#include "platform/mapping.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>

#include "platform/forks.hpp"
#include "platform/limits/memory.hpp"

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
    version.check_unwritten(descriptor, absolute_path, path);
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
/// The actions for SIGBUS that ours has taken the place of, the latest last. They are a ring, of
/// which the handler reads one without a lock.
std::array<struct sigaction, 16> displaced;
std::atomic<size_t> displaced_count = 0;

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

/// Another's signal gets the displaced action back, and then happens again. If that action hands it
/// on to the one that it found, which was ours, the next older has its turn.
void on_bus_error(int number, siginfo_t* details, void*) {
  if (details->si_code == BUS_ADRERR && fill_with_zeros(details->si_addr)) return;
  if (displaced_count == 0) {
    std::signal(number, SIG_DFL);
  } else {
    ::sigaction(number, &displaced[--displaced_count % displaced.size()], nullptr);
  }
  const bool recurs_on_return = details->si_code > 0 && details->si_code != BUS_MCEERR_AO;
  if (!recurs_on_return) std::raise(number);
}

/// Libraries install crash handlers at any time: LLVM does when an OpenCL driver first compiles a
/// kernel, and Python's faulthandler on request. The caller holds the mutex.
void put_handler_first() {
  struct sigaction found {};
  ::sigaction(SIGBUS, nullptr, &found);
  if (found.sa_sigaction == on_bus_error) return;
  struct sigaction ours {};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  displaced[displaced_count % displaced.size()] = found;
  ++displaced_count;
  ::sigaction(SIGBUS, &ours, nullptr);
}

void enlist(Mapping& mapping, void* start) {
  const Lock lock(mutex);
  if (mappings == nullptr) mappings = new std::remove_pointer_t<decltype(mappings)>;
  put_handler_first();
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

std::optional<FileVersion::Status> FileVersion::status_of(int descriptor, const std::string& path) {
  struct stat now {};
  if ((descriptor >= 0 ? ::fstat(descriptor, &now) : ::stat(path.c_str(), &now)) != 0) return {};
  return Status{now.st_dev, now.st_ino, now.st_size, now.st_mtim.tv_sec, now.st_mtim.tv_nsec};
}

FileVersion::FileVersion(const InputFile& file) {
  const std::optional<Status> now = status_of(file.descriptor());
  if (!now || now->size != file.size()) throw changed(file.path());
  status_ = *now;
}

void FileVersion::check(const InputFile& file) const {
  if (FileVersion(file).status_ != status_) throw changed(file.path());
}

void FileVersion::check_unwritten(int descriptor, const std::string& absolute_path,
                                  const std::string& name) const {
  const std::optional<Status> now = status_of(descriptor, absolute_path);
  if (!now || now->device != status_.device || now->inode != status_.inode) return;
  if (*now != status_) throw changed(name);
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

void drop_mapped_pages(std::string_view mapping) {
  ::madvise(const_cast<char*>(mapping.data()), mapping.size(), MADV_DONTNEED);
}

bool is_mapped(const void* address) { return find_mapping(address) != nullptr; }

void guard_mapping_at(const void* address) {
  if (mapping_count == 0) return;
  const Lock lock(mutex);
  if (mapping_at(address) != nullptr) put_handler_first();
}

void check_mapping_at(const void* address) {
  if (const Mapping* mapping = find_mapping(address)) mapping->check();
}

}  // namespace ferry::core
