#pragma once

// A fake library takes its settings from a line that the test appends to its copy of the file:
// "FAKE version=4007 fault=abort". So breaking or repairing one changes the file, as in real life.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <string>

#define EXPORT extern "C" [[gnu::visibility("default")]]

namespace fake {

inline std::string setting(const std::string& name, const std::string& otherwise = "") {
  static const auto& line = *[] {
    static const char here = 0;
    Dl_info self;
    dladdr(&here, &self);
    std::ifstream file(self.dli_fname, std::ios::binary);
    std::string tail(512, '\0');
    file.seekg(-std::ssize(tail), std::ios::end).read(tail.data(), std::ssize(tail));
    return new std::string(tail.substr(tail.rfind("FAKE")) + " ");
  }();
  const size_t found = line.find(" " + name + "=");
  if (found == std::string::npos) return otherwise;
  const size_t start = found + name.size() + 2;
  return line.substr(start, line.find(' ', start) - start);
}

inline int number(const std::string& name, int otherwise) {
  return std::stoi(setting(name, std::to_string(otherwise)));
}

inline bool has_fault(const char* fault) { return setting("fault") == fault; }

[[noreturn]] inline void die(const char* words) {
  std::fprintf(stderr, "%s\n", words);
  std::abort();
}

/// Aborts, hangs or exits, if that is this copy's fault.
inline void misbehave() {
  if (has_fault("abort")) die("Unable to load any of my parts");
  if (has_fault("exit")) _exit(7);
  while (has_fault("hang")) pause();
}

using Work = std::function<void()>;

/// For the libraries that sit on the fake driver. Null if that is not loaded.
template <class Signature>
Signature* in_driver(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return driver != nullptr ? reinterpret_cast<Signature*>(dlsym(driver, name)) : nullptr;
}

/// Returns the driver's status.
inline int enqueue(void* stream, const Work& work) {
  return in_driver<int(void*, const Work*)>("fake_enqueue")(stream, &work);
}

}  // namespace fake
