#include "saving/migration.hpp"

#include <algorithm>
#include <set>

#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "optim/optimiser_data.hpp"

namespace ferry {
namespace {

using detail::Field;
using detail::Fields;

void migrate_weights(const Fields& fields, NamedTensors& given) {
  std::vector<const Field*> added;
  std::set<std::string> paths;
  for (const Field& field : fields.list()) {
    paths.insert(field.path);
    if (field.former && field.former->path != field.path) added.push_back(&field);
  }
  if (std::ranges::any_of(added, [&](const Field* field) { return given.contains(field->path); }))
    return;
  for (const Field* field : added) {
    const detail::FormerLeaf& former = *field->former;
    if (former.path.empty()) given[field->path] = former.value;
    if (!former.path.empty() && given.contains(former.path))
      given[field->path] = given.at(former.path);
  }
  for (const Field* field : added) {
    if (!field->former->path.empty() && !paths.contains(field->former->path))
      given.erase(field->former->path);
  }
}

/// One rule's state. A parameter that had none keeps what it has now.
class StageMigration {
 public:
  StageMigration(const Roster& roster, std::string path, NamedTensors& given)
      : roster_(roster), path_(std::move(path)), given_(given) {}

  void run(const StageState& stage) {
    const auto counts = given_.find(Fields::child_path(path_, "count"));
    if (counts == given_.end() || counts->second.shape() != Shape{roster_.former_paths.size()})
      return;
    migrate_vector("count", stage.count);
    migrate_vector("eta", stage.eta);
    NamedTensors states;
    size_t most_states = 0;
    for (size_t i = 0; i < roster_.params.size(); ++i) {
      const Roster::Entry& param = roster_.params[i];
      most_states = std::max(most_states, stage.of_param[i].size());
      for (size_t k = 0; k < stage.of_param[i].size(); ++k) {
        const std::string name = state_name(param.paths[0], k);
        if (!param.former) {
          states[name] = stage.of_param[i][k];
        } else if (const auto old = given_.find(state_name(roster_.former_paths[*param.former], k));
                   old != given_.end()) {
          states[name] = old->second;
        }
      }
    }
    for (const std::string& former : roster_.former_paths) {
      for (size_t k = 0; k < most_states; ++k) given_.erase(state_name(former, k));
    }
    given_.merge(states);
  }

 private:
  std::string state_name(const std::string& param, size_t k) const {
    return Fields::child_path(path_, "state." + param + "." + std::to_string(k));
  }

  /// One with an element for each parameter.
  void migrate_vector(const char* name, const State& present) {
    const auto old = given_.find(Fields::child_path(path_, name));
    if (!present.has_value() || old == given_.end() ||
        old->second.shape() != Shape{roster_.former_paths.size()})
      return;
    std::vector<Tensor> elements;
    elements.reserve(roster_.params.size());
    for (const Roster::Entry& param : roster_.params) {
      const auto position = static_cast<int64_t>(param.former.value_or(elements.size()));
      elements.push_back(select(cpu(param.former ? old->second : present.value()), 0, position));
    }
    old->second = stack(elements);
  }

  const Roster& roster_;
  std::string path_;
  NamedTensors& given_;
};

bool is_as_before(const Roster& roster) {
  return std::ranges::equal(
      roster.params, roster.former_paths,
      [](const Roster::Entry& param, const std::string& path) { return param.paths[0] == path; });
}

}  // namespace

void migrate_imported_models(const Fields& fields, NamedTensors& given) {
  migrate_weights(fields, given);
  for (const Module& module : fields.modules()) {
    // Only that release's optimisers name no rule.
    if (!module.is<Optimiser>() || given.contains(Fields::child_path(module.path, "rule")))
      continue;
    const OptimiserData& data = OptimiserData::of(module.as<Optimiser>());
    if (is_as_before(*data.roster)) continue;
    for (size_t index = 0; index < data.stages.size(); ++index) {
      const std::string path = data.stages.size() == 1
                                   ? module.path
                                   : Fields::child_path(module.path, std::to_string(index));
      StageMigration(*data.roster, path, given).run(data.stages[index]);
    }
  }
}

}  // namespace ferry
