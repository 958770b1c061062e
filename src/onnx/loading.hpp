#pragma once

#include "onnx/file/source.hpp"
#include "onnx/graph.hpp"

namespace ferry::onnx {

/// Runs all the passes. Throws FileError.
Graph load_graph(const Source& source, const OnnxOptions& options);

}  // namespace ferry::onnx
