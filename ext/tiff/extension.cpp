#include <tiffio.h>

#include "page.hpp"
#include "platform/shared_library.hpp"

namespace ferry::core::tiff {
namespace {

/// libtiff says "LIBTIFF, Version 4.5.0", and then its copyright.
std::string version() {
  const std::string all = TIFFGetVersion();
  const std::string line = all.substr(0, all.find('\n'));
  return line.substr(line.rfind(' ') + 1);
}

std::string path() {
  return library_holding(reinterpret_cast<void*>(&TIFFGetVersion)).value_or("");
}

class TiffExtension final : public TiffLibrary {
 public:
  ExtensionStatus status() override { return {true, path(), version()}; }

  std::unique_ptr<TiffFile> open(const std::string& source, std::string_view file) override {
    return first_page(source, file);
  }
};

}  // namespace
}  // namespace ferry::core::tiff

FERRY_MODULE(ferry::core::tiff::TiffExtension);
