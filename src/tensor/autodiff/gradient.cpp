#include "ferry/gradient.hpp"

#include <map>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/nested.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/layer_scope.hpp"
#include "tensor/jit/trace.hpp"
#include "tensor/modes.hpp"

namespace ferry {

struct Gradients::Table {
  struct Entry {
    std::string path;
    Tensor gradient = {};
  };
  std::map<std::shared_ptr<detail::CellData>, Entry> entries;
};

Gradients Internals::make_gradients(Gradients::Table table) {
  Gradients gradients;
  gradients.table_ = std::make_shared<Gradients::Table>(std::move(table));
  return gradients;
}

bool Gradients::contains(const Param& param) const {
  if (!table_ || !param.has_value()) return false;
  const auto found = table_->entries.find(Internals::data(param));
  return found != table_->entries.end() && found->second.gradient.has_value();
}

Tensor Gradients::operator[](const Param& param) const {
  if (!table_ || !table_->entries.contains(Internals::data(param))) {
    throw Error(
        "This parameter is not part of the model that was given to with_gradient. Name it in "
        "FERRY_LAYER, and note that gpu() and clone() return new parameters.");
  }
  const auto& [path, gradient] = table_->entries.at(Internals::data(param));
  if (!gradient.has_value()) {
    throw Error(fmt::format(
        "No gradient reaches the parameter '{}': the value does not depend on it. Check that it "
        "is read inside the function, from the same model, and not through item() or to_vector().",
        path));
  }
  return gradient;
}

void detail::visit_gradients(Gradients& gradients, Visitor& visitor) {
  const Internals::GradientTable* given = Internals::table(gradients);
  Internals::GradientTable table = given != nullptr ? *given : Internals::GradientTable();
  const size_t count = table.entries.size();
  visitor.bytes(&count, sizeof count);
  for (auto& [cell, entry] : table.entries) {
    visitor.bytes(&cell->identity, sizeof cell->identity);
    visit_nested(entry.gradient, visitor);
  }
  gradients = Internals::make_gradients(std::move(table));
}

Tensor stop_gradient(const Tensor& x) {
  if (Trace* trace = Trace::current()) trace->note_gradient_rule();
  return detached(x);
}

void detail::stop_gradients(const Fields& fields) {
  for (const Field& field : fields.list()) {
    if (field.tensor != nullptr) *field.tensor = stop_gradient(*field.tensor);
  }
}

void detail::call_without_gradient(const std::function<void()>& f) {
  const Tape::Pause unrecorded;
  const ForcedTestMode testing;
  f();
}

Tensor detail::gradient(const std::function<Tensor(const Tensor&)>& f, const Tensor& x) {
  Tape tape;
  const Tensor result = tape.gradients(f(tape.watch(x)))[0];
  return result.has_value() ? result : zeros_like(x);
}

ValueAndGradients detail::with_gradient(const std::function<Tensor()>& f, const Fields& fields,
                                        const Tensor& scale) {
  Tape tape;
  Internals::GradientTable table;
  std::vector<Tensor*> places;
  for (const Field& field : fields.list()) {
    if (field.mode != nullptr) tape.add_layer(*field.mode);
    if (field.param == nullptr) continue;
    const auto [entry, is_new] =
        table.entries.insert({Internals::data(*field.param), {field.path}});
    if (!is_new) continue;
    tape.watch(*field.param);
    places.push_back(&entry->second.gradient);
  }
  const Tensor value = [&] {
    const LayerScope scope(fields);
    return f();
  }();
  const std::vector<Tensor> gradients = tape.gradients(scale.has_value() ? value * scale : value);
  for (size_t i = 0; i < places.size(); ++i) {
    const bool is_scaled = scale.has_value() && gradients[i].has_value();
    *places[i] = is_scaled ? gradients[i] / scale : gradients[i];
  }
  return {value, Internals::make_gradients(std::move(table))};
}

}  // namespace ferry
