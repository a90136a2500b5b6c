#include "storage.h"

#include <cstdlib>
#include <utility>

#include "scratch.h"

namespace facedet {

struct Storage::Block {
  Block* older;
  void* data;
};

Storage::~Storage() {
  while (newest_) {
    std::free(newest_->data);
    delete std::exchange(newest_, newest_->older);
  }
}

void* Storage::take_bytes(size_t bytes) {
  newest_ = new Block{newest_, nullptr};
  return newest_->data = allocate(bytes);
}

}  // namespace facedet
