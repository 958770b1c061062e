#pragma once

#include "ferry/moving.hpp"

namespace ferry {

/// The default device if that is a CUDA device, else the first one. Throws if there is none.
Device cuda_device();
/// From now on a GPU that is chosen without a number is this one, counting round those there are.
void take_gpu_by_local_rank(int rank);
/// What `gpu` and `cuda` do once they have their device: moves, and turns f64 into f32.
Tensor to_gpu(const Tensor& x, const Device& device);

/// The same values with the channels innermost in memory, as convolutions like their weights.
Tensor channels_last(const Tensor& x);

}  // namespace ferry
