#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <utility>

#include "base/format.hpp"
#include "ferry/autocast.hpp"
#include "ir/expr.hpp"
#include "onnx/graph.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {
namespace {

using Former = onnx::Cell::Former;

std::string listed(const std::vector<OnnxPort>& ports) {
  std::string text;
  for (const OnnxPort& port : ports) text += "\n  " + to_string(port);
  return text;
}

/// Converters write "?" or "None" for open sizes that have nothing to do with each other.
bool is_symbol(const std::string& name) {
  return !name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) != 0 && name != "None";
}

/// Checks the inputs of one run, and binds the open sizes.
class InputCheck {
 public:
  /// `values` holds the cells' values.
  InputCheck(const onnx::Graph& graph, const std::vector<Tensor>& values)
      : may_be_cast_(!graph.has_weights_for_f16) {
    for (const onnx::Cell& param : graph.params) {
      const DType dtype = values[param.value].dtype();
      if (dtype != DType::f32 || (param.dtype != dtype && !param.needs_f32)) working_.insert(dtype);
    }
  }

  void operator()(const OnnxPort& port, const Tensor& x) {
    const auto refuse = [&](const std::string& reason) {
      throw ShapeError(fmt::format("OnnxModel: expected the input {}, found {} {}{}.",
                                   to_string(port), x.dtype(), x.shape(), reason));
    };
    if (port.dtype && !serves(x.dtype(), *port.dtype)) refuse("");
    if (!port.shape) return;
    if (x.rank() != std::ssize(*port.shape)) refuse("");
    for (int i = 0; i < x.rank(); ++i) {
      const OnnxAxis& axis = (*port.shape)[i];
      if (axis.size >= 0 && axis.size != x.size(i)) refuse("");
      if (!is_symbol(axis.name)) continue;
      const Binding& bound = sizes_.try_emplace(axis.name, x.size(i), port.name).first->second;
      if (bound.first == x.size(i)) continue;
      refuse(fmt::format("; {} is {} in {}", axis.name, bound.first, bound.second));
    }
  }

 private:
  using Binding = std::pair<int64_t, std::string>;

  bool serves(DType given, DType declared) const {
    if (given == declared) return true;
    // `gpu` turns f64 into f32, and under an Autocast the layers before this one give its dtype.
    if (declared == DType::f64 && given == DType::f32) return true;
    if (declared == DType::f32 && given == Autocast::current()) return true;
    return is_floating(declared) &&
           (working_.contains(given) || (may_be_cast_ && core::is_half(given)));
  }

  std::set<DType> working_;  ///< Of the parameters, which a cast may have changed.
  bool may_be_cast_;         ///< Though no weight shows it.
  std::map<std::string, Binding> sizes_;
};

}  // namespace

std::string to_string(const OnnxPort& port) {
  std::string text = port.name + ": " + (port.dtype ? to_string(*port.dtype) : "any type");
  if (!port.shape) return text + " of any shape";
  std::vector<std::string> sizes;
  for (const OnnxAxis& axis : *port.shape) {
    sizes.push_back(axis.size >= 0      ? std::to_string(axis.size)
                    : axis.name.empty() ? "?"
                                        : axis.name);
  }
  return fmt::format("{} [{}]", text, fmt::join(sizes, ", "));
}

OnnxModel::OnnxModel(detail::OnnxGraph graph) {
  // The graph outlives moves and casts, so it keeps only the first values that a migration needs.
  const auto take = [&](const onnx::Cell& cell) {
    Tensor& tensor = graph.values[cell.value].tensor;
    return cell.former == Former::constant ? tensor : std::exchange(tensor, {});
  };
  for (const onnx::Cell& param : graph.params) params_.emplace_back(take(param));
  for (const onnx::Cell& state : graph.states) states_.emplace_back(take(state));
  graph.identity = new_identity();
  graph_ = std::make_shared<onnx::Graph>(std::move(graph));
}

const std::vector<OnnxPort>& OnnxModel::inputs() const { return graph_->input_ports; }
const std::vector<OnnxPort>& OnnxModel::outputs() const { return graph_->output_ports; }
const std::vector<OnnxPort>& OnnxModel::optional_inputs() const { return graph_->optional_ports; }
bool OnnxModel::can_compile() const { return graph_->can_compile; }
void OnnxModel::interrupt() const { ++*graph_->interruptions; }

std::vector<Tensor> OnnxModel::run(const std::vector<Tensor>& given) const {
  if (given.size() != inputs().size()) {
    throw ShapeError(fmt::format("OnnxModel: found {} input(s), but expected {}:{}", given.size(),
                                 inputs().size(), listed(inputs())));
  }
  return run_with(given, {});
}

std::vector<Tensor> OnnxModel::run_with(const std::vector<Tensor>& given,
                                        const NamedTensors& optional) const {
  Device device = !given.empty()      ? given[0].device()
                  : !optional.empty() ? optional.begin()->second.device()
                                      : Device();
  if (!states_.empty()) device = states_[0].device();
  if (!params_.empty()) device = params_[0].device();

  std::vector<Tensor> all = given;
  all.insert(all.end(), params_.begin(), params_.end());
  all.insert(all.end(), states_.begin(), states_.end());
  const auto execute = [&] {
    std::vector<Tensor> values(graph_->values.size());
    std::vector<const TensorCell*> cells(values.size());
    auto cell_value = all.begin() + std::ssize(given);
    const auto add_cells = [&](const std::vector<onnx::Cell>& places, const auto& handles) {
      for (size_t i = 0; i < places.size(); ++i) {
        values[places[i].value] = *cell_value++;
        cells[places[i].value] = &handles[i];
      }
    };
    add_cells(graph_->params, params_);
    add_cells(graph_->states, states_);
    InputCheck check(*graph_, values);
    const auto bind = [&](const OnnxPort& port, int number, const Tensor& x) {
      check(port, x);
      if (x.device() != device) {
        throw DeviceError(
            fmt::format("OnnxModel: expected the input {} on {}, found it on {}. Move the model "
                        "and its data to the same device, with gpu(), cpu() or to().",
                        port.name, device.name(), x.device().name()));
      }
      values[number] =
          graph_->values[number].is_fixed ? onnx::Call({{x, false}}, 0, device).on_host(0) : x;
      cells[number] = nullptr;
    };
    for (size_t i = 0; i < given.size(); ++i) bind(inputs()[i], graph_->inputs[i], given[i]);
    for (size_t i = 0; !optional.empty() && i < optional_inputs().size(); ++i) {
      const auto found = optional.find(optional_inputs()[i].name);
      if (found != optional.end())
        bind(optional_inputs()[i], graph_->optional_inputs[i], found->second);
    }
    return onnx::execute(*graph_, std::move(values), std::move(cells), device);
  };
  if (!optional.empty()) return execute();
  // A model never changes, so a compiled function that calls it need not check it again.
  return Trace::as_block(core::Key().add(graph_->identity, Autocast::current()), all, execute,
                         true);
}

NamedTensors OnnxModel::run_named(const NamedTensors& given) const {
  NamedTensors optional;
  for (const auto& [name, tensor] : given) {
    if (std::ranges::count(inputs(), name, &OnnxPort::name) > 0) continue;
    if (std::ranges::count(optional_inputs(), name, &OnnxPort::name) == 0) {
      throw ShapeError(
          fmt::format("OnnxModel: there is no input {}. Expected:{}", name, listed(inputs())));
    }
    optional[name] = tensor;
  }
  std::vector<Tensor> ordered;
  for (const OnnxPort& port : inputs()) {
    if (!given.contains(port.name)) {
      throw ShapeError(fmt::format("OnnxModel: the input {} is missing. Expected:{}", port.name,
                                   listed(inputs())));
    }
    ordered.push_back(given.at(port.name));
  }
  const std::vector<Tensor> results = run_with(ordered, optional);
  NamedTensors named;
  for (size_t i = 0; i < results.size(); ++i) named[outputs()[i].name] = results[i];
  return named;
}

Param OnnxModel::param(const std::string& name) const {
  for (size_t i = 0; i < params_.size(); ++i) {
    if (graph_->values[graph_->params[i].value].name == name) return params_[i];
  }
  throw Error(
      fmt::format("OnnxModel: there is no parameter {}. state(model) has all the names.", name));
}

std::string OnnxModel::description() const {
  return fmt::format("OnnxModel({} nodes, opset {})", graph_->nodes.size(), graph_->opset);
}

void OnnxModel::ferry_fields(detail::Fields& fields, const std::string& path) {
  const auto path_of = [&](int value) {
    return detail::Fields::child_path(path, graph_->values[value].name);
  };
  const auto add = [&](auto& handle, const onnx::Cell& cell, Former same) {
    const onnx::Value& value = graph_->values[cell.value];
    fields.add(path_of(cell.value), handle);
    detail::Field& field = fields.last();
    field.needs_f32 = cell.needs_f32;
    if (cell.former == Former::constant) {
      field.former = {"", false, value.tensor};
    } else if (cell.former != same || value.original != onnx::absent) {
      field.former = {path_of(value.original != onnx::absent ? value.original : cell.value),
                      cell.former == Former::param,
                      {}};
    }
  };
  // In the file's order, on which the positions in an optimiser's files depend.
  const std::vector<onnx::Cell>&params = graph_->params, &states = graph_->states;
  for (size_t param = 0, state = 0; param < params.size() || state < states.size();) {
    if (state == states.size() ||
        (param < params.size() && params[param].value < states[state].value)) {
      add(params_[param], params[param], Former::param);
      ++param;
    } else {
      add(states_[state], states[state], Former::state);
      ++state;
    }
  }
}

}  // namespace ferry
