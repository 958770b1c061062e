#include "staging.hpp"
#include "base/arithmetic.hpp"

#include <algorithm>
#include <cstring>

namespace ferry::core::cuda {

void StagingRing::upload(DevicePointer to, const char* from, int64_t bytes, Handle stream) {
  const std::lock_guard lock(mutex_);
  if (pinned_ == nullptr) api_.allocate_pinned(&pinned_, slot_bytes * emptied_.size());
  for (int64_t done = 0; done < bytes;) {
    Handle& emptied = emptied_[next_];
    if (emptied == nullptr) api_.create_event(&emptied, CU_EVENT_DISABLE_TIMING);
    if (used_ == 0) api_.wait_for_event(emptied);

    char* place = static_cast<char*>(pinned_) + next_ * slot_bytes + used_;
    const int64_t size = std::min(slot_bytes - used_, bytes - done);
    std::memcpy(place, from + done, size);
    api_.upload(to + done, place, size, stream);
    done += size;
    used_ += round_up(size, 64);
    // Short uploads, such as a plan's numbers, share a slot and so its event.
    if (used_ < 4096) continue;
    api_.record_event(emptied, stream);
    next_ = (next_ + 1) % emptied_.size();
    used_ = 0;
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
