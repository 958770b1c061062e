#include "case.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "post_ops.hpp"
#include "text.hpp"

namespace ferry::cli::bench {
namespace {

const std::pair<std::string, std::optional<DType>> dtypes[] = {
    {"f64", DType::f64}, {"f32", DType::f32}, {"f16", DType::f16}, {"bf16", DType::bf16},
    {"s32", DType::i32}, {"s8", DType::i8},   {"u8", DType::u8},   {"s4", {}},
    {"u4", {}},          {"f8_e4m3", {}},     {"f8_e5m2", {}},     {"f4_e2m1", {}},
    {"f4_e3m0", {}}};

std::string one_of(const std::string& value, std::initializer_list<const char*> choices) {
  for (const char* choice : choices) {
    if (lower_case(choice) == lower_case(value)) return choice;
  }
  throw UsageError(fmt::format("expected one of {}, found '{}'",
                               fmt::join(choices.begin(), choices.end(), ", "), value));
}

std::string spell_direction(const std::string& value) {
  return one_of(value, {"FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB"});
}

/// The old spelling runs the names together, and may end in a suffix: "u8s8s32", "f32_wino".
std::vector<std::string> names_in_configuration(std::string_view rest) {
  std::vector<std::string> names;
  while (!rest.empty() && (names.empty() || rest[0] != '_')) {
    const auto* found = std::find_if(std::begin(dtypes), std::end(dtypes), [&](const auto& dtype) {
      return rest.starts_with(dtype.first);
    });
    names.emplace_back(found != std::end(dtypes) ? found->first : rest);
    rest.remove_prefix(names.back().size());
  }
  return names;
}

std::string spell_dtypes(const std::string& value) {
  std::vector<std::string> names =
      value.find(':') != std::string::npos ? split(value, ':') : names_in_configuration(value);
  for (const std::string& name : names) dtype_named(name);
  if (names.size() == 1) names = {names[0], names[0], names[0]};
  if (names.size() != 3) {
    throw UsageError(fmt::format("expected one data type or src:wei:dst, found '{}'", value));
  }
  return fmt::to_string(fmt::join(names, ":"));
}

std::string spell_bias_dtype(const std::string& value) {
  if (value != "undef") dtype_named(value);
  return value;
}

std::string spell_tag(const std::string& value) {
  if (std::all_of(value.begin(), value.end(), [](uint8_t letter) { return std::isalnum(letter); }))
    return value;
  throw UsageError(fmt::format("expected a layout such as any, abx or axb, found '{}'", value));
}

std::string spell_strides(const std::string& value) {
  const std::vector<std::string> tensors = split(value, ':');
  if (tensors.size() != 3) throw UsageError(fmt::format("expected SRC:WEI:DST, found '{}'", value));
  for (const std::string& tensor : tensors) {
    if (tensor.empty()) continue;
    for (const std::string& stride : split(tensor, 'x')) whole_number(stride);
  }
  return value;
}

std::string spell_algorithm(const std::string& value) {
  const std::string prefix = "convolution_";
  const std::string name =
      lower_case(value).substr(lower_case(value).starts_with(prefix) ? prefix.size() : 0);
  return one_of(name == "winograd" ? "wino" : name, {"direct", "wino", "auto"});
}

std::string spell_fpmath(const std::string& value) {
  return one_of(split(value, ':')[0], {"strict", "tf32", "bf16", "f16", "any"});
}

std::string spell_truth(const std::string& value) {
  return value == "1" ? "true" : value == "0" ? "false" : one_of(value, {"true", "false"});
}

std::string spell_batch(const std::string& value) { return std::to_string(whole_number(value)); }

std::string as_given(const std::string& value) { return value; }

}  // namespace

const std::vector<ListOption>& list_options() {
  static const std::vector<ListOption> options = {{"dir", "FWD_B", spell_direction},
                                                  {"dt", "f32:f32:f32", spell_dtypes},
                                                  {"bia-dt", "undef", spell_bias_dtype},
                                                  {"stag", "any", spell_tag},
                                                  {"wtag", "any", spell_tag},
                                                  {"dtag", "any", spell_tag},
                                                  {"strides", "::", spell_strides},
                                                  {"alg", "direct", spell_algorithm},
                                                  {"attr-oscale", "", spell_output_scale},
                                                  {"attr-scales", "", spell_scales},
                                                  {"attr-zero-points", "", as_given},
                                                  {"attr-post-ops", "", spell_post_ops},
                                                  {"attr-scratchpad", "library", as_given},
                                                  {"attr-fpmath", "strict", spell_fpmath},
                                                  {"attr-acc-mode", "strict", as_given},
                                                  {"attr-deterministic", "false", spell_truth},
                                                  {"mb", "0", spell_batch}};
  return options;
}

std::string Case::driver_arguments() const {
  std::string text;
  for (const ListOption& option : list_options()) {
    const std::string& value = options.at(option.name);
    // The descriptor shows the batch.
    if (value == option.default_value || option.name == std::string_view("mb")) continue;
    text += fmt::format("--{}={} ", option.name, value);
  }
  return text + to_string(descriptor);
}

std::string Case::repro(const std::string& implementation) const {
  std::string text;
  if (manner.mode != Mode::check) text += fmt::format("--mode={} ", manner.mode_name);
  if (manner.engine != "cpu") text += fmt::format("--engine={} ", manner.engine);
  text += descriptor.is_deconvolution ? "--deconv " : "--conv ";
  const std::string& impl = implementation.empty() ? manner.impl : implementation;
  if (!impl.empty()) text += fmt::format("--impl={} ", impl);
  if (implementation.empty() && !skip_impl.empty())
    text += fmt::format("--skip-impl={} ", skip_impl);
  return text + driver_arguments();
}

std::optional<DType> dtype_named(const std::string& name) {
  for (const auto& [known, dtype] : dtypes) {
    if (known == name) return dtype;
  }
  throw UsageError(fmt::format("expected a data type such as f32, bf16 or s8, found '{}'", name));
}

}  // namespace ferry::cli::bench
