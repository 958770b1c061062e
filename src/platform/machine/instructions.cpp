#include "platform/machine/instructions.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace ferry::core {
namespace {

InstructionSets ask_processor() {
  InstructionSets sets;
#if defined(__x86_64__)
  unsigned a = 0, b = 0, c = 0, d = 0;
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d) == 0) return sets;
  sets.avx512_vnni = (c >> 11 & 1) != 0;
  sets.amx = (d >> 22 & 1) != 0;
  if (a < 1 || __get_cpuid_count(7, 1, &a, &b, &c, &d) == 0) return sets;
  sets.avx_vnni = (a >> 4 & 1) != 0;
  sets.avx512_bf16 = (a >> 5 & 1) != 0;
#endif
  return sets;
}

// Made on load, so that no fork finds another thread in the middle of making it.
const InstructionSets sets = ask_processor();

}  // namespace

const InstructionSets& instruction_sets() { return sets; }

}  // namespace ferry::core
