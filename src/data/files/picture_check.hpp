#pragma once

#include <memory>

#include "data/inputs/inputs.hpp"

namespace ferry {

/// Sees to it that a dataset's broken pictures are all named in one error, and soon.
class PictureCheck {
 public:
  /// Decodes the pictures for up to a few seconds, and all of them if it meets a broken one.
  /// `test` may be null, and either may hold no pictures.
  PictureCheck(const Inputs* train, const Inputs* test);

  /// The same samples, but the first whose picture is broken has all the others decoded too.
  detail::Samples guarded(detail::Samples samples) const;

 private:
  struct Files;
  std::shared_ptr<Files> files_;
};

}  // namespace ferry
