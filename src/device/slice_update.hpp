#pragma once

#include "device/selector.hpp"

namespace ferry::core {

/// Solves a SliceUpdate. It is in place when the result is given the base's buffer, and otherwise
/// copies the base first. `writer` writes the values alone.
Candidate slice_update_candidate(Backend& device, const Candidate& writer);

/// That writer for the host, which can read where the values go.
Candidate slice_writer_on_host(const CandidateSource& source);

}  // namespace ferry::core
