#pragma once

// benchdnn's notation for the sizes of a convolution: mb50ic3ih224oc64oh112kh7sh2ph3n"conv1".

#include <cstdint>
#include <string>
#include <vector>

namespace ferry::cli::bench {

struct Axis {
  int64_t input = 0, output = 0, kernel = 0, stride = 1;
  int64_t pad = 0;   ///< At the near end.
  int64_t gaps = 0;  ///< The dilation less one.

  bool operator==(const Axis&) const = default;
};

struct Descriptor {
  bool is_deconvolution = false;
  bool names_groups = false;
  int64_t groups = 1, batch = 2, in_channels = 0, out_channels = 0;
  std::vector<Axis> axes;  ///< One to three, with the width last.
  std::string name;

  /// The padding at the far end that the sizes imply.
  int64_t far_pad(const Axis& axis) const;
  /// Why no convolution has these sizes; empty if one does.
  std::string impossibility() const;
  /// Twice the multiply-adds that do not fall on padding.
  double operations() const;
};

/// Works out the sizes that the text leaves out. Throws Error, with the cause, if it cannot.
Descriptor parse_descriptor(const std::string& text, bool is_deconvolution);

/// The shortest spelling that gives every size.
std::string to_string(const Descriptor& descriptor);

}  // namespace ferry::cli::bench
