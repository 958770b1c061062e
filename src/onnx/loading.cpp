#include "onnx/loading.hpp"

#include "base/format.hpp"
#include "io/wrong_format.hpp"

namespace ferry {
namespace {

FileError file_error(const onnx::Source& source, const onnx::Malformed& fault) {
  source.check();
  return FileError(fmt::format("Cannot load {}: {}.", source.name(), fault.what()));
}

onnx::ModelProto model_in(const onnx::Source& source) {
  try {
    return onnx::decode_model(source.bytes());
  } catch (const onnx::Malformed&) {
    // The format has no signature, but writers start with the field that holds its version.
    if (source.bytes().starts_with('\x08')) throw;
    source.check();
    throw wrong_format(source.name(), "an ONNX model", source.bytes().substr(0, 512));
  }
}

}  // namespace

onnx::Graph onnx::load_graph(const Source& source, const OnnxOptions& options) {
  try {
    const ModelProto model = model_in(source);
    Graph graph = flattened(model, options);
    unpack_narrow_integers(graph);
    sort_nodes(graph);
    separate_equal_weights(graph, model);
    prune(graph);
    if (!options.outputs.empty()) drop_unused_inputs(graph);
    prepare(graph, model, source);
    mark_precise_products(graph);
    read_tensors(graph, model, source);
    source.check();
    fold_dequantising(graph, model, source);
    recognise_patterns(graph);
    prune(graph);
    guard_roots(graph);
    mark_products_of_squares(graph);
    mark_rounded_values(graph);
    nest_loops(graph);
    mark_last_uses(graph);
    cut_into_pieces(graph);
    graph.made_nodes.clear();
    graph.made_tensors.clear();
    return graph;
  } catch (const Malformed& fault) {
    throw file_error(source, fault);
  }
}

OnnxModel load_onnx(const std::string& path, const OnnxOptions& options) {
  return onnx::load_graph(onnx::Source(path), options).into_model();
}

OnnxModel load_onnx(std::span<const std::byte> bytes, const OnnxOptions& options) {
  return onnx::load_graph(onnx::Source(bytes), options).into_model();
}

Tensor read_onnx_tensor(const std::string& path) {
  const onnx::Source source(path);
  try {
    const onnx::TensorProto proto = onnx::decode_tensor(source.bytes());
    if (proto.type == 0) throw wrong_format(path, "an ONNX tensor", source.bytes().substr(0, 512));
    Tensor tensor = source.tensor(proto);
    source.check();
    return tensor;
  } catch (const onnx::Malformed& fault) {
    throw file_error(source, fault);
  }
}

}  // namespace ferry
