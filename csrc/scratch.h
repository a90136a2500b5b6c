// Workspace that a thread reuses between calls, so that kernels pay for no page faults.
#pragma once

#include <cstddef>

#include "problems.h"

namespace facedet {

// Memory for std::free, aligned to a cache line.
void* allocate(size_t bytes);

// What it hands out is uninitialised, aligned to a cache line, and lives as long as it does.
// Instances nest: only the thread's newest one may be taken from.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T>
  FACEDET_INLINE T* take(Index count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

  template <class T>
  FACEDET_INLINE T* take_zeroed(Index count) {
    return static_cast<T*>(__builtin_memset(take<T>(count), 0, count * sizeof(T)));
  }

 private:
  struct Arena;
  void* take_bytes(size_t bytes);

  Arena& arena_;
  size_t block_, used_;  // where the arena stood at construction
};

}  // namespace facedet
