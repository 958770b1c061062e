#pragma once

// What the public classes point to or befriend. These are declared here, outside any
// FERRY_EXPORT_BEGIN, so that libferry does not export them.

namespace ferry::detail {

struct Arguments;
struct CellData;
struct DatasetInternals;
struct Internals;
class Job;
struct ModeData;
struct OnnxGraph;
struct OptimiserData;
struct TensorData;

}  // namespace ferry::detail
