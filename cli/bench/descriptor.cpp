#include "descriptor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "base/arithmetic.hpp"
#include "ferry/error.hpp"

namespace ferry::cli::bench {
namespace {

constexpr std::string_view axis_letters = "dhw";
/// Far past any memory, and small enough that sums of a few such sizes cannot overflow.
constexpr int64_t largest_size = int64_t{1} << 56;

using Fields = std::map<std::string, int64_t>;

bool is_key(const std::string& key) {
  if (key == "g" || key == "mb" || key == "ic" || key == "oc") return true;
  return key.size() == 2 && std::string_view("iokspd").find(key[0]) != std::string_view::npos &&
         axis_letters.find(key[1]) != std::string_view::npos;
}

/// Leaves the name, if there is one, in `text`.
Fields take_fields(std::string_view& text) {
  Fields fields;
  while (!text.empty() && text[0] != 'n') {
    const std::string key(text.substr(0, text[0] == 'g' ? 1 : 2));
    if (!is_key(key)) throw Error(fmt::format("there is no key at '{}'", text));
    int64_t& value = fields[key];
    const auto [end, error] =
        std::from_chars(text.data() + key.size(), text.data() + text.size(), value);
    if (error != std::errc() || value < 0 || value > largest_size) {
      throw Error(fmt::format("{} needs a whole number from 0 to 2^56, at '{}'", key, text));
    }
    text.remove_prefix(end - text.data());
    if (text.starts_with('_')) text.remove_prefix(1);
  }
  return fields;
}

int64_t field(const Fields& fields, const std::string& key, int64_t otherwise) {
  const auto found = fields.find(key);
  return found != fields.end() ? found->second : otherwise;
}

int64_t required(const Fields& fields, const std::string& key, int64_t otherwise = 0) {
  const int64_t value = field(fields, key, otherwise);
  if (value == 0) throw Error(fmt::format("it needs {} to be 1 or more", key));
  return value;
}

/// How many positions `count` windows cover, from the first tap to the last.
int64_t reach(const Axis& axis, int64_t count) {
  const __int128_t positions =
      __int128_t{count - 1} * axis.stride + __int128_t{axis.kernel - 1} * (axis.gaps + 1) + 1;
  if (positions > largest_size) throw Error("its windows reach past 2^56 positions");
  return static_cast<int64_t>(positions);
}

int64_t total_pad(const Axis& axis, bool is_deconvolution) {
  return is_deconvolution ? reach(axis, axis.input) - axis.output
                          : reach(axis, axis.output) - axis.input;
}

/// Nothing if the descriptor does not use this axis.
std::optional<Axis> axis_of(const Fields& fields, char letter, bool is_deconvolution) {
  const auto key = [&](char kind) { return std::string{kind, letter}; };
  const auto given = [&](char kind, int64_t otherwise) {
    return field(fields, key(kind), otherwise);
  };
  Axis axis{given('i', 0), given('o', 0), given('k', 0),
            given('s', 1), given('p', 0), given('d', 0)};
  if (axis == Axis{}) return {};
  for (const char kind : {'i', 'k'}) required(fields, key(kind));
  required(fields, key('s'), 1);
  if (axis.output == 0) {
    axis.output = is_deconvolution ? reach(axis, axis.input) - 2 * axis.pad
                                   : (axis.input + 2 * axis.pad - reach(axis, 1)) / axis.stride + 1;
    if (axis.output <= 0) {
      throw Error(
          fmt::format("along {}, an input of {} with padding {} and a kernel that spans {} leave "
                      "an output of {}",
                      letter, axis.input, axis.pad, reach(axis, 1), axis.output));
    }
  } else if (!fields.contains(key('p'))) {
    axis.pad = total_pad(axis, is_deconvolution) / 2;
  }
  total_pad(axis, is_deconvolution);
  return axis;
}

std::vector<Axis> axes_of(const Fields& fields, bool is_deconvolution) {
  const auto depth = axis_of(fields, 'd', is_deconvolution);
  const auto height = axis_of(fields, 'h', is_deconvolution);
  const auto width = axis_of(fields, 'w', is_deconvolution);
  if (depth && height.has_value() != width.has_value()) {
    throw Error("with d it needs both h and w, or neither");
  }
  if (depth) return {*depth, height.value_or(*depth), width.value_or(*depth)};
  if (height) return {*height, width.value_or(*height)};
  if (width) return {*width};
  throw Error("it needs an input and a kernel size, such as ih and kh");
}

/// The pairs of a window and a tap that meet one of `positions`.
double meetings(const Axis& axis, int64_t windows, int64_t positions) {
  double count = 0;
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const int64_t start = tap * (axis.gaps + 1) - axis.pad;
    const auto windows_before = [&](int64_t position) {
      return std::min(windows, core::ceil_div(std::max<int64_t>(position - start, 0), axis.stride));
    };
    count += static_cast<double>(windows_before(positions) - windows_before(0));
  }
  return count;
}

}  // namespace

int64_t Descriptor::far_pad(const Axis& axis) const {
  return total_pad(axis, is_deconvolution) - axis.pad;
}

std::string Descriptor::impossibility() const {
  if (in_channels % groups != 0 || out_channels % groups != 0) {
    return fmt::format("{} groups do not divide {} input and {} output channels", groups,
                       in_channels, out_channels);
  }
  for (const Axis& axis : axes) {
    if (axis.pad >= 0 && far_pad(axis) > -axis.stride) continue;
    return fmt::format("input {}, output {}, kernel {} and stride {} imply paddings of {} and {}",
                       axis.input, axis.output, axis.kernel, axis.stride, axis.pad, far_pad(axis));
  }
  return {};
}

double Descriptor::operations() const {
  double count = 2.0 * batch * in_channels * out_channels / groups;
  for (const Axis& axis : axes) {
    count *= is_deconvolution ? meetings(axis, axis.input, axis.output)
                              : meetings(axis, axis.output, axis.input);
  }
  return count;
}

Descriptor parse_descriptor(const std::string& text, bool is_deconvolution) {
  try {
    std::string_view rest = text;
    const Fields fields = take_fields(rest);
    return {is_deconvolution,
            fields.contains("g"),
            required(fields, "g", 1),
            field(fields, "mb", 2),
            required(fields, "ic"),
            required(fields, "oc"),
            axes_of(fields, is_deconvolution),
            std::string(rest.substr(rest.empty() ? 0 : 1))};
  } catch (const Error& error) {
    throw Error(fmt::format("Bad descriptor '{}': {}.", text, error.what()));
  }
}

std::string to_string(const Descriptor& descriptor) {
  const std::vector<Axis>& axes = descriptor.axes;
  const auto all = [&](const auto& test) { return std::all_of(axes.begin(), axes.end(), test); };
  const size_t shown = all([&](const Axis& axis) { return axis == axes[0]; }) ? 1 : axes.size();
  std::string text;
  const auto add = [&](char kind, int64_t Axis::*size) {
    for (size_t i = 0; i < shown; ++i) {
      text += fmt::format("{}{}{}", kind, axis_letters[3 - axes.size() + i], axes[i].*size);
    }
  };
  if (descriptor.names_groups) text += fmt::format("g{}", descriptor.groups);
  if (descriptor.batch != 2) text += fmt::format("mb{}", descriptor.batch);
  text += fmt::format("ic{}", descriptor.in_channels);
  add('i', &Axis::input);
  text += fmt::format("oc{}", descriptor.out_channels);
  add('o', &Axis::output);
  add('k', &Axis::kernel);
  if (!all([](const Axis& axis) { return axis.stride == 1; })) add('s', &Axis::stride);
  add('p', &Axis::pad);
  if (!all([](const Axis& axis) { return axis.gaps == 0; })) add('d', &Axis::gaps);
  return descriptor.name.empty() ? text : text + "n" + descriptor.name;
}

}  // namespace ferry::cli::bench
