// A stable sort of items by their unsigned member `key`.
#pragma once

#include "scratch.h"
#include "simd.h"

namespace facedet::FACEDET_ISA {

template <class Key>
struct Keyed {
  Key key;
  uint32_t index;
};

template <class Item, class Key = decltype(Item::key)>
void insertion_sort(Item* items, Index count) {
  for (Index i = 1; i < count; ++i) {
    const Item item = items[i];
    Index j = i;
    for (; j > 0 && items[j - 1].key > item.key; --j) items[j] = items[j - 1];
    items[j] = item;
  }
}

template <class Key>
constexpr int kRankSortLimit = 12 * kLanes<Key>;

// Quadratic, but a vector at a time and with no branch to mispredict.
template <class Item, class Key = decltype(Item::key)>
void rank_sort(Item* items, Index count) {
  constexpr int kStep = kLanes<Key>;
  Item unsorted[kRankSortLimit<Key>];
  Key keys[kRankSortLimit<Key>] = {}, ranks[kRankSortLimit<Key>];
  uint8_t ties[kRankSortLimit<Key>] = {};
  for (Index i = 0; i < count; ++i) {
    unsorted[i] = items[i];
    keys[i] = items[i].key;
  }
  constexpr int kChains = 4;
  for (Index i = 0; i < count; i += kChains * kStep) {
    Vec<Key> smaller[kChains] = {};
    for (Index j = 0; j < count; ++j) {
      FACEDET_UNROLL
      for (int c = 0; c < kChains; ++c) {
        smaller[c] = keys[j] < load(keys + i + c * kStep) ? smaller[c] + 1 : smaller[c];
      }
    }
    FACEDET_UNROLL
    for (int c = 0; c < kChains; ++c) store(ranks + i + c * kStep, smaller[c]);
  }
  for (Index i = 0; i < count; ++i) items[ranks[i] + ties[ranks[i]]++] = unsorted[i];
}

// Turns counts into the position at which each bucket starts.
FACEDET_INLINE void counts_to_starts(uint32_t* counts, Index buckets) {
  uint32_t total = 0;
  for (Index bucket = 0; bucket < buckets; ++bucket) {
    const uint32_t count = counts[bucket];
    counts[bucket] = total;
    total += count;
  }
}

template <class Key>
struct KeyRange {
  Key lowest;
  int bits;  // of the highest key's distance from the lowest
};

template <class KeyAt>
FACEDET_INLINE auto key_range(Index count, KeyAt key_at) {
  auto lowest = key_at(0), highest = lowest;
  for (Index i = 0; i < count; ++i) {
    lowest = min(lowest, key_at(i));
    highest = max(highest, key_at(i));
  }
  return KeyRange<decltype(lowest)>{lowest, bit_width(highest - lowest)};
}

// Two radix passes over the leading bits that differ leave few neighbours out of order; those runs
// are sorted in turn. `spare` is as long as `items`.
template <class Item, class Key = decltype(Item::key)>
void sort_by_key(Item* items, Item* spare, Index count) {
  if (count <= 8) return insertion_sort(items, count);
  if (count <= kRankSortLimit<Key>) return rank_sort(items, count);

  const KeyRange<Key> range = key_range(count, [=](Index i) { return items[i].key; });
  const Key lowest = range.lowest;
  const int bits = range.bits;
  if (bits == 0) return;
  const int digit_bits = min(min(bit_width(count) - 1, 12), (bits + 1) / 2);
  const int ignored_bits = max(bits - 2 * digit_bits, 0);
  const uint32_t digits = 1u << digit_bits;
  const auto prefix = [=](Item item) { return uint32_t((item.key - lowest) >> ignored_bits); };

  Scratch scratch;
  uint32_t* low = scratch.take_zeroed<uint32_t>(2 * digits);
  uint32_t* high = low + digits;
  for (Index i = 0; i < count; ++i) {
    const uint32_t both = prefix(items[i]);
    ++low[both & (digits - 1)];
    ++high[both >> digit_bits];
  }
  counts_to_starts(low, digits);
  counts_to_starts(high, digits);
  for (Index i = 0; i < count; ++i) {
    const Item item = items[i];
    spare[low[prefix(item) & (digits - 1)]++] = item;
  }
  for (Index i = 0; i < count; ++i) {
    const Item item = spare[i];
    items[high[prefix(item) >> digit_bits]++] = item;
  }
  if (ignored_bits == 0) return;

  for (Index i = 1; i < count; ++i) {
    if (items[i - 1].key <= items[i].key) continue;
    const uint32_t shared = prefix(items[i]);
    Index begin = i - 1;
    while (begin > 0 && prefix(items[begin - 1]) == shared) --begin;
    while (i + 1 < count && prefix(items[i + 1]) == shared) ++i;
    sort_by_key(items + begin, spare, i + 1 - begin);
  }
}

template <class Item, class Key = decltype(Item::key)>
void sort_by_key(Item* items, Index count) {
  Scratch scratch;
  sort_by_key(items, scratch.take<Item>(count), count);
}

}  // namespace facedet::FACEDET_ISA
