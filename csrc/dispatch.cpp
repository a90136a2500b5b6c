#include "dispatch.h"

#include <atomic>
#include <vector>

namespace facedet {

namespace baseline {
extern const InstructionSet kInstructionSet;
}
namespace avx2 {
extern const InstructionSet kInstructionSet;
}
namespace avx512 {
extern const InstructionSet kInstructionSet;
}

namespace {

std::vector<const InstructionSet*> detect() {
  std::vector<const InstructionSet*> found;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
#ifdef FACEDET_AVX512
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      found.push_back(&avx512::kInstructionSet);
    }
#endif
    found.push_back(&avx2::kInstructionSet);
  }
#endif
  found.push_back(&baseline::kInstructionSet);
  found.push_back(nullptr);
  return found;
}

const std::vector<const InstructionSet*> supported = detect();
std::atomic<const InstructionSet*> active{supported.front()};

}  // namespace

const InstructionSet* const* supported_instruction_sets() { return supported.data(); }

const InstructionSet& active_instruction_set() { return *active; }

void activate(const InstructionSet& instruction_set) { active = &instruction_set; }

}  // namespace facedet
