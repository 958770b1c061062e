#include "platform/temporaries.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <random>

namespace ferry::core {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = ".ferry-";
constexpr size_t digits = 16;
/// Where a lock proves nothing, a file counts as abandoned once nothing was written for so long.
constexpr time_t idle_seconds = 600;
/// A folder with more entries than this is listed only at every so many writes, or filling it
/// would take quadratic time.
constexpr int64_t entries_for_each_write = 1000;

bool is_temporary(const std::string& name) {
  return name.size() == prefix.size() + digits && name.starts_with(prefix) &&
         name.find_first_not_of("0123456789abcdef", prefix.size()) == std::string::npos;
}

/// Such a file system may be mounted so that one machine does not see another's locks.
bool is_on_a_network(int file) {
  constexpr uint32_t nfs = 0x6969, cifs = 0xff534d42, smb2 = 0xfe534d42, lustre = 0x0bd00bd0,
                     gpfs = 0x47504653, beegfs = 0x19830326, ceph = 0x00c36400, fuse = 0x65735546;
  constexpr uint32_t types[] = {nfs, cifs, smb2, lustre, gpfs, beegfs, ceph, fuse};
  struct statfs system {};
  return ::fstatfs(file, &system) != 0 || std::ranges::count(types, uint32_t(system.f_type)) > 0;
}

void remove_if_abandoned(const fs::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return;
  const bool has_lock = ::flock(file, LOCK_SH | LOCK_NB) == 0;
  const bool is_held = !has_lock && errno == EWOULDBLOCK;
  struct stat status {};
  if (!is_held && ::fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
    const bool is_idle = std::time(nullptr) - status.st_mtime > idle_seconds;
    if (is_idle || (has_lock && !is_on_a_network(file))) ::unlink(path.c_str());
  }
  ::close(file);
}

}  // namespace

int open_temporary(const fs::path& folder, unsigned mode, fs::path& path) {
  std::random_device entropy;
  while (true) {
    path = folder / fmt::format("{}{:08x}{:08x}", prefix, entropy(), entropy());
    const int file = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file < 0) return file;
    // Until it is locked, another writer may take it for abandoned. Some file systems have no
    // locks.
    const bool is_held = ::flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!is_held && (::access(path.c_str(), F_OK) == 0 || errno != ENOENT)) return file;
    ::unlink(path.c_str());
    ::close(file);
  }
}

void remove_abandoned_temporaries(const fs::path& folder) {
  // Plain data, since files are also written while a thread's objects are being destroyed.
  thread_local struct {
    size_t folder;
    int64_t writes_to_wait;
  } large_folders[16] = {};
  const size_t key = fs::hash_value(folder);
  auto& known = large_folders[key % std::size(large_folders)];
  if (known.folder == key && known.writes_to_wait-- > 0) return;

  int64_t entries = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error), ++entries) {
    if (is_temporary(entry->path().filename())) remove_if_abandoned(entry->path());
  }
  if (entries >= entries_for_each_write) known = {key, entries / entries_for_each_write};
}

}  // namespace ferry::core
