// Memory that lives as long as its owner does, such as a network's packed weights.
#pragma once

#include <cstddef>
#include <new>
#include <type_traits>

#include "problems.h"

namespace facedet {

class Storage {
 public:
  Storage() = default;
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  // Uninitialised, and aligned to a cache line.
  template <class T>
  FACEDET_INLINE T* take(Index count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

  template <class T, class... Arguments>
  T* create(Arguments&&... arguments) {
    static_assert(std::is_trivially_destructible_v<T>);
    return new (take<T>(1)) T(static_cast<Arguments&&>(arguments)...);
  }

 private:
  struct Block;
  void* take_bytes(size_t bytes);

  Block* newest_ = nullptr;
};

}  // namespace facedet
