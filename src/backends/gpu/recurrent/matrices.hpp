#pragma once

// A recurrence's matrices and expressions, for one element at a time.

#include "backends/gpu/codegen/stage_code.hpp"
#include "ir/recurrence.hpp"

namespace ferry::core::gpu {

Value address_in(const Recurrence::Matrix& matrix, Value row, Value column);

/// Still packed, as `StageCode` takes it.
Values fetch_element(const Recurrence::Matrix& matrix, Value address, Value guard);

/// One value for each of the expression's results.
Values evaluate_on(const Expr& expr, const std::vector<Recurrence::Matrix>& inputs,
                   const StageCode::Fetched& fetched, const Values& roots = {});

}  // namespace ferry::core::gpu
