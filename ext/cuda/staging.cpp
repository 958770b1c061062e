#include "staging.hpp"

#include <algorithm>
#include <cstring>

namespace ferry::core::cuda {

void StagingRing::upload(DevicePointer to, const char* from, int64_t bytes, Handle stream) {
  const std::lock_guard lock(mutex_);
  if (pinned_ == nullptr) api_.allocate_pinned(&pinned_, slot_bytes * emptied_.size());
  for (int64_t done = 0; done < bytes; done += slot_bytes) {
    Handle& emptied = emptied_[next_];
    char* slot = static_cast<char*>(pinned_) + next_ * slot_bytes;
    next_ = (next_ + 1) % emptied_.size();
    if (emptied == nullptr) api_.create_event(&emptied, CU_EVENT_DISABLE_TIMING);
    api_.wait_for_event(emptied);

    const int64_t size = std::min(slot_bytes, bytes - done);
    std::memcpy(slot, from + done, size);
    api_.upload(to + done, slot, size, stream);
    api_.record_event(emptied, stream);
  }
}

void LongUploads::upload(DevicePointer to, const char* from, int64_t bytes, Handle stream) {
  const std::lock_guard lock(mutex_);
  if (stream_ == nullptr) api_.create_stream(&stream_, CU_STREAM_NON_BLOCKING);
  if (event_ == nullptr) api_.create_event(&event_, CU_EVENT_DISABLE_TIMING);
  // Queued work may still be using the block that the pool gave for this.
  make_follow(stream_, stream);
  ring_.upload(to, from, bytes, stream_);
  make_follow(stream, stream_);
}

void LongUploads::make_follow(Handle follower, Handle leader) {
  api_.record_event(event_, leader);
  api_.follow_event(follower, event_, 0);
}

}  // namespace ferry::core::cuda
