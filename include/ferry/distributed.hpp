#pragma once

// Training in several processes, which mpirun or srun starts:
//
//     const Ranks ranks;
//     optimiser = ranks.distribute(optimiser, model);
//     const DataLoader loader(data, ranks.shard({.batch_size = 512, .shuffle = true}));

#include <memory>
#include <string>

#include "ferry/data_loader.hpp"
#include "ferry/export.hpp"
#include "ferry/indexing.hpp"
#include "ferry/optimiser.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// The processes of a job. Make one at the start of main, before the first use of a device.
/// Without a launcher there is one rank, and MPI is not needed.
///
/// Every rank must call the functions that involve the others in the same order, from one thread at
/// a time, with the same shapes and dtypes, and on the same kind of device. Otherwise the job ends,
/// with a message.
class Ranks {
 public:
  /// Waits for the others. From now on the default GPU is the one of this process's local rank, and
  /// this thread's work uses its share of the cores. Throws, with the remedy, if MPI is unusable or
  /// does not find as many ranks as the launcher has started.
  Ranks();
  /// Waits for the device and the others. An exception that passes through ends the whole job.
  ~Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  int rank() const;
  int count() const;
  /// Among the ranks of this machine.
  int local_rank() const;
  /// How tensors on the device travel: "NCCL", "MPI" or "MPI through host memory"; "none" without
  /// a launcher. It involves the other ranks.
  std::string transport(const Device& device) const;

  // These work inside `compile` too. No gradient flows through them.

  /// The ranks' tensors, combined element by element. All ranks get the same bits.
  Tensor allreduce(const Tensor& x, Combine combine = Combine::sum) const;
  /// The same on `root`. The others get their own `x`.
  Tensor reduce(const Tensor& x, Combine combine = Combine::sum, int root = 0) const;
  /// The tensor that `root` has.
  Tensor broadcast(const Tensor& x, int root = 0) const;

  /// Sets the Params and States of a model or optimiser to those that `root` has. Throws if the
  /// ranks' models differ in their paths, shapes, dtypes or kind of device.
  template <detail::AnyModel Model>
  void synchronize(const Model& model, int root = 0) const {
    synchronize_fields(detail::Fields(model), root);
  }

  /// Synchronizes both, and gives an optimiser that shares this one's state and first averages the
  /// gradients over the ranks. `train_step` weighs each rank by its samples, as `update` does if it
  /// is told them. An update that one rank would skip, all skip, and all keep the same bits,
  /// whatever the rule and their hardware.
  template <detail::AnyModel Model>
  [[nodiscard]] Optimiser distribute(const Optimiser& optimiser, const Model& model) const {
    synchronize(model);
    return averaging(optimiser);
  }

  /// Options for a loader that reads this rank's share of each batch, so that `batch_size` is that
  /// of all the ranks together. If they have no seed, they get one that rank 0 draws. Throws if
  /// the ranks' options give different batches.
  [[nodiscard]] DataLoaderOptions shard(DataLoaderOptions options) const;

 private:
  void synchronize_fields(const detail::Fields& fields, int root) const;
  Optimiser averaging(const Optimiser& optimiser) const;

  std::shared_ptr<detail::Job> job_;  ///< Null without a launcher.
};

}  // namespace ferry
FERRY_EXPORT_END
