#include "backends/gpu/language/grid.hpp"

#include "backends/gpu/language/inline_ptx.hpp"

namespace ferry::core::gpu {

void arrive_from_block(const Place& counter) {
  Kernel::current().make_cooperative();
  barrier();
  when(thread_index() == 0,
       [&] { add_ptx(ampere, "red.release.gpu.global.add.u32 [$0], 1", {address_of(counter)}); });
}

void wait_for_blocks(const Place& counter, Value arrivals) {
  when(thread_index() == 0, [&] {
    // The difference stays right when the counter wraps.
    add_ptx(ampere,
            "{ .reg .b32 seen; .reg .pred lacks; retry: ld.acquire.gpu.global.u32 seen, [$0]; "
            "sub.s32 seen, seen, $1; setp.lt.s32 lacks, seen, 0; @lacks bra retry; }",
            {address_of(counter), convert(arrivals, Type::i32)});
  });
  barrier();
}

}  // namespace ferry::core::gpu
