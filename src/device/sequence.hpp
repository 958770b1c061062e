#pragma once

#include <vector>

#include "device/candidate.hpp"

namespace ferry::core {

/// Runs several runnables as one, with the buffers between them in its workspace.
/// Buffers are named by number: the problem's own, then the temporaries.
class Sequence : public Runnable {
 public:
  explicit Sequence(const Problem& problem);
  explicit Sequence(int own_buffers) : own_buffers_(own_buffers) {}

  /// Returns the new buffer's number.
  int add_temporary(int64_t bytes);
  void add_step(RunnablePtr runnable, std::vector<int> buffers);

  void run(std::span<const Buffer> buffers, Buffer workspace) const override;
  int64_t workspace_bytes() const override;
  int64_t prepacked_bytes() const override { return prepacked_bytes_; }
  std::string prepacked_key() const override;
  void refresh(std::span<const Buffer> buffers, Buffer workspace) const override;

 private:
  struct Step {
    RunnablePtr runnable;
    std::vector<int> buffers;
    int64_t prepacked_offset;
  };

  std::vector<Buffer> bound(const Step& step, std::span<const Buffer> buffers,
                            Buffer workspace) const;

  int own_buffers_;
  std::vector<int64_t> temporary_offsets_;
  int64_t temporary_bytes_ = 0, prepacked_bytes_ = 0;
  std::vector<Step> steps_;
};

/// first, first + 1, ... up to but without `last`.
std::vector<int> consecutive(int first, int last);

}  // namespace ferry::core
