#include "scratch.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

namespace facedet {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = 2 << 20;

#ifdef __SANITIZE_ADDRESS__
// One exact allocation for each request, so that the sanitizer sees every overrun.
constexpr size_t kSmallestBlock = 0, kRetainedBytes = 0;
#else
constexpr size_t kSmallestBlock = kHugePage, kRetainedBytes = 64 << 20;
#endif

struct Block {
  explicit Block(size_t bytes)
      : data(static_cast<char*>(allocate(bytes)), std::free), size(bytes) {}

  std::unique_ptr<char, void (*)(void*)> data;
  size_t size;
};

}  // namespace

void* allocate(size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes >= kHugePage ? kHugePage : kCacheLine, bytes)) {
    throw std::bad_alloc();
  }
#ifdef MADV_HUGEPAGE
  if (bytes >= kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

struct Scratch::Arena {
  static Arena& of_this_thread() {
    static thread_local Arena arena;
    return arena;
  }

  void trim() {
    size_t total = 0, retained = 0;
    while (retained < blocks.size() && (total += blocks[retained].size) <= kRetainedBytes) {
      ++retained;
    }
    blocks.erase(blocks.begin() + retained, blocks.end());
  }

  std::vector<Block> blocks;
  size_t block = 0, used = 0;
};

Scratch::Scratch() : arena_(Arena::of_this_thread()), block_(arena_.block), used_(arena_.used) {}

Scratch::~Scratch() {
  arena_.block = block_;
  arena_.used = used_;
  if (block_ == 0 && used_ == 0) arena_.trim();
}

void* Scratch::take_bytes(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  auto& [blocks, block, used] = arena_;
  if (used > 0 && (used + bytes > blocks[block].size || kSmallestBlock == 0)) {
    ++block;
    used = 0;
  }
  if (block == blocks.size()) {
    blocks.emplace_back(std::max(bytes, kSmallestBlock));
  } else if (used == 0 && (blocks[block].size < bytes || kSmallestBlock == 0)) {
    blocks[block] = Block(std::max(bytes, kSmallestBlock));
  }
  void* memory = blocks[block].data.get() + used;
  used += (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
  return memory;
}

}  // namespace facedet
