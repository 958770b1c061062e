#include "base/format.hpp"
#include "io/images/picture_decoder.hpp"
#include "plugins/tiff_library.hpp"

namespace ferry {
namespace {

core::TiffLibrary& library_for(const std::string& source) {
  const core::ExtensionStatus status = core::extension_status("tiff");
  if (status.functional) return static_cast<core::TiffLibrary&>(core::extension_named("tiff"));
  throw FileError(fmt::format("{} is a TIFF picture, and libtiff cannot be used: {}. {}", source,
                              status.reason, status.fix));
}

class TiffDecoder final : public PictureDecoder {
 public:
  TiffDecoder(const std::string& source, std::string_view file)
      : source_(source), file_(library_for(source).open(source, file)), header_(file_->header()) {}

  PictureSize size() const override { return {header_.height, header_.width, header_.channels}; }

  int64_t least_file_bytes() const override { return header_.least_file_bytes; }

  int orientation() const override {
    return header_.orientation != 0 ? header_.orientation : orientation_in({}, header_.xmp);
  }

  Picture decode(const PictureOptions& /*options*/) override {
    return {size(), header_.sample_bytes,
            make_bytes(source_, header_.height * header_.width * header_.pixel_bytes(),
                       [&](std::span<char> pixels) { file_->read(pixels); }),
            header_.has_alpha ? Alpha::present : Alpha::none};
  }

 private:
  const std::string& source_;
  std::unique_ptr<core::TiffFile> file_;
  const core::TiffHeader& header_;
};

}  // namespace

std::unique_ptr<PictureDecoder> tiff_decoder(const std::string& source, std::string_view file) {
  return std::make_unique<TiffDecoder>(source, file);
}

}  // namespace ferry
