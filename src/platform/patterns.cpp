#include "platform/patterns.hpp"

#include <fnmatch.h>
#include <regex.h>

#include <memory>

namespace ferry::core {

bool matches_wildcards(const std::string& name, const std::string& pattern) {
  return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

TextMatcher compile_basic_regex(const std::string& pattern) {
  auto compiled = std::make_unique<regex_t>();
  if (regcomp(compiled.get(), pattern.c_str(), REG_NOSUB) != 0) return {};
  std::shared_ptr<regex_t> regex(compiled.release(), [](regex_t* done) {
    regfree(done);
    delete done;
  });
  return [regex = std::move(regex)](const std::string& text) {
    return regexec(regex.get(), text.c_str(), 0, nullptr, 0) == 0;
  };
}

}  // namespace ferry::core
