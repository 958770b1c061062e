#pragma once

#include "onnx/graph.hpp"
#include "onnx/source.hpp"

namespace ferry::onnx {

/// Runs all the passes. Throws FileError.
Graph load_graph(const Source& source, const OnnxOptions& options);

}  // namespace ferry::onnx
