#pragma once

#include <tiffio.h>

#include <memory>
#include <string>
#include <string_view>

#include "ferry/error.hpp"

namespace ferry::core::tiff {

/// libtiff's view of a file in memory, and the first fault that it has reported.
class Handle {
 public:
  /// Reads the first page's tags.
  Handle(const std::string& source, std::string_view file);
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  TIFF* get() const { return tiff_.get(); }
  int64_t file_bytes() const { return std::ssize(file_); }

  /// `T` has to be the type that libtiff has for that tag.
  template <class T>
  T tag(uint32_t name, T otherwise) const {
    TIFFGetField(get(), name, &otherwise);
    return otherwise;
  }

  FileError refusal(std::string_view state, std::string_view reason) const;
  /// Throws if a call has failed, or has made pixels up.
  void check(bool has_succeeded) const;

 private:
  const std::string& source_;
  std::string_view file_;
  uint64_t position_ = 0;
  std::string fault_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_;
};

}  // namespace ferry::core::tiff
