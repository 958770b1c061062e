#pragma once

// Every rank of a job runs these tests, on the default device. Without a launcher they run alone.

#include <gmock/gmock.h>

#include "ferry/ferry.hpp"

namespace ferry::testing {

const Ranks& job();

/// Does this rank hold the same bits as rank 0?
inline bool is_as_on_rank_0(const Tensor& x) {
  return job().broadcast(x).to_vector<double>() == x.to_vector<double>();
}

}  // namespace ferry::testing
