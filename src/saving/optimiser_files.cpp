#include "saving/optimiser_files.hpp"

#include <set>

#include "base/format.hpp"
#include "io/bytes.hpp"
#include "optim/optimiser_data.hpp"
#include "optim/soundness.hpp"
#include "platform/environment.hpp"

namespace ferry {
namespace {

using detail::Fields;

void fit_masters(const Fields& fields, const Module& optimiser, NamedTensors& given) {
  const std::string root = Fields::child_path(optimiser.path, "master");
  const auto is_master = [&](const std::string& path) {
    return path == root || path.starts_with(root + ".");
  };
  std::set<std::string> wanted;
  for (const detail::Field& field : fields.list()) {
    if (field.state == nullptr || !is_master(field.path)) continue;
    wanted.insert(field.path);
    // A master that is not its parameter's value is passed over by the next update.
    if (!given.contains(field.path)) given[field.path] = zeros(field.state->shape());
  }
  std::erase_if(given, [&](const auto& entry) {
    return is_master(entry.first) && !wanted.contains(entry.first);
  });
}

}  // namespace

NamedTensors rules_of_optimisers(const Fields& fields) {
  NamedTensors rules;
  for (const Module& module : fields.modules()) {
    if (!module.is<Optimiser>()) continue;
    const OptimiserData& data = OptimiserData::of(module.as<Optimiser>());
    const std::string names = data.rule_names();
    rules[Fields::child_path(module.path, "rule")] =
        Tensor(std::vector<uint8_t>(names.begin(), names.end()), {names.size()}).to(data.device());
  }
  return rules;
}

std::vector<std::string> fit_to_optimisers(const Fields& fields, const char* kind,
                                           NamedTensors& given) {
  std::vector<std::string> differences;
  for (const Module& module : fields.modules()) {
    if (!module.is<Optimiser>()) continue;
    fit_masters(fields, module, given);
    const auto rule = given.extract(Fields::child_path(module.path, "rule"));
    if (rule.empty()) continue;
    const std::vector<uint8_t> bytes = cpu(rule.mapped()).to_vector<uint8_t>();
    const std::string found(bytes.begin(), bytes.end());
    const std::string wanted = OptimiserData::of(module.as<Optimiser>()).rule_names();
    if (found == wanted) continue;
    differences.push_back(fmt::format("{} is {} in the program, but {} in the {}", rule.key(),
                                      wanted, excerpt(found), kind));
  }
  return differences;
}

void warn_of_skipped_updates(const Fields& fields) {
  for (const Module& module : fields.modules()) {
    if (!module.is<Optimiser>() || module.as<Optimiser>().skipped_updates() == 0) continue;
    core::warn_once(
        fmt::format("The optimiser that is saved has skipped updates that were not finite; "
                    "skipped_updates() counts "
                    "them. {}",
                    advice_on_skipped_updates));
  }
}

}  // namespace ferry
