#include "platform/shared_library.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <fstream>
#include <sstream>

#include "ferry/error.hpp"

namespace ferry::core {
namespace {

/// The loader fixes a library's origin when it maps it, so this outlasts a change of working
/// folder.
std::filesystem::path path_of(void* handle) {
  link_map* map = nullptr;
  char origin[PATH_MAX] = {};
  dlinfo(handle, RTLD_DI_LINKMAP, &map);
  dlinfo(handle, RTLD_DI_ORIGIN, origin);
  return (origin / std::filesystem::path(map->l_name).filename()).lexically_normal();
}

ElfW(Ehdr) elf_header(const std::string& file) {
  ElfW(Ehdr) header = {};
  std::ifstream(file, std::ios::binary).read(reinterpret_cast<char*>(&header), sizeof header);
  return header;
}

std::string architecture(const ElfW(Ehdr) & header) {
  switch (header.e_machine) {
    case EM_386: return "32-bit x86";
    case EM_X86_64: return "x86-64";
    case EM_AARCH64: return "AArch64";
    case EM_PPC64: return "POWER";
    default: return fmt::format("ELF machine {}", header.e_machine);
  }
}

/// The loader calls a library that is for another processor "no such file".
std::string why_it_does_not_load(const std::string& file) {
  std::string message = dlerror();
  const auto theirs = elf_header(file);
  const auto ours = elf_header("/proc/self/exe");
  const bool both_are_elf = std::memcmp(theirs.e_ident, ELFMAG, SELFMAG) == 0 &&
                            std::memcmp(ours.e_ident, ELFMAG, SELFMAG) == 0;
  if (!both_are_elf || theirs.e_machine == ours.e_machine) return message;
  return fmt::format("{} has the wrong architecture: it is for {}, and this program is for {}",
                     file, architecture(theirs), architecture(ours));
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& file)
    : handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw DeviceError(why_it_does_not_load(file));
  path_ = path_of(handle_);
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw DeviceError(fmt::format("{} lacks the symbol {}", path_, name));
  return address;
}

std::vector<std::string> mapped_libraries() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* library, size_t, void* list) {
    // The program itself and the kernel's vDSO have no path.
    const std::string path = library->dlpi_name;
    if (path.find('/') != path.npos) static_cast<std::vector<std::string>*>(list)->push_back(path);
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

const std::filesystem::path& module_folder() {
  static const auto& folder = *[] {
    static const char here = 0;
    Dl_info library;
    dladdr(&here, &library);
    void* handle = dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    return new std::filesystem::path(path_of(handle).parent_path());
  }();
  return folder;
}

std::optional<std::string> library_holding(const void* address) {
  Dl_info found{};
  if (dladdr(address, &found) == 0 || found.dli_fname == nullptr) return std::nullopt;
  return found.dli_fname;
}

std::optional<std::string> symbol_at(const void* address) {
  Dl_info found{};
  if (dladdr(address, &found) == 0 || found.dli_saddr != address) return std::nullopt;
  return found.dli_sname;
}

std::vector<std::filesystem::path> registered_folders(std::string_view name) {
  std::ostringstream file;
  file << std::ifstream(loader_cache_file, std::ios::binary).rdbuf();
  const std::string bytes = file.str();
  // An older table may come first. The offsets of strings count from this one's header.
  const std::string_view cache =
      std::string_view(bytes).substr(std::min(bytes.find("glibc-ld.so.cache1.1"), bytes.size()));
  const auto number_at = [&](size_t offset) {
    uint32_t number = 0;
    if (offset + sizeof number <= cache.size()) std::memcpy(&number, &cache[offset], sizeof number);
    return number;
  };
  const auto text_at = [&](size_t offset) {
    return std::string_view(offset < cache.size() ? &cache[offset] : "");
  };
  constexpr size_t count_at = 20, header_bytes = 48, entry_bytes = 24;
  constexpr uint32_t is_64_bit = 0xff00;
  const size_t end = std::min(header_bytes + number_at(count_at) * entry_bytes, cache.size());
  std::vector<std::filesystem::path> folders;
  for (size_t entry = header_bytes; entry < end; entry += entry_bytes) {
    if ((number_at(entry) & is_64_bit) != 0 && text_at(number_at(entry + 4)).starts_with(name)) {
      folders.push_back(std::filesystem::path(text_at(number_at(entry + 8))).parent_path());
    }
  }
  return folders;
}

}  // namespace ferry::core
