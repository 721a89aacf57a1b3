// Brings a tile of cache rows into shared memory, as bf16. Eight threads share a row.
//
// A thread converts the very bytes that it copied. So no barrier stands between the two, and once it
// has them in registers it can start another tile's copy into the same place.
#pragma once
#include "lists.h"

// A thread takes 16 codes in each step, 8 of the last 64, and 8 rope values.
constexpr int kFp8Steps = 3, kStepDims = kThreadsPerRow * 16, kTailAt = kFp8Steps * kStepDims;
constexpr int kTilePitch = kDim + 8;  // rows start 16 bytes apart in the banks, as ldmatrix needs

constexpr uint32_t kNotFinite = 1u << 31;

using EightBytes = Pack<uint32_t, 2>;

// A thread's part of a cache row.
struct Raw {
  Chunk fp8[kFp8Steps], rope;
  EightBytes tail, exponents;
};

struct Staging {
  Chunk fp8[kFp8Steps][kThreads], rope[kThreads];
  EightBytes tail[kThreads], exponents[kThreads];
};

struct Tile {
  uint16_t keys[kTileRows][kTilePitch];
  uint32_t readers[kTileRows];  // none for a dead row, and perhaps kNotFinite
};

// Where a thread's part of a cache row starts. A dead row's addresses are never read.
struct Addresses {
  const uint8_t *own, *tail, *scales;
  bool live;
};

DEVICE Addresses addresses_of(const Arguments& a, Entry entry) {
  const bool first = entry.first;
  const uint32_t page_size = first ? a.first.page_size : a.second.page_size;
  const bool live = entry.slot >= 0 && entry.slot < (first ? a.first.slots : a.second.slots);
  const uint32_t at = live ? entry.slot : 0;
  const int64_t page = at / page_size, within = at % page_size;
  const uint8_t* base = first ? a.first.cache + page * a.first.page_stride
                              : a.second.cache + page * a.second.page_stride;
  const uint8_t* row = base + within * kRowBytes;
  const int part = thread_index() % kThreadsPerRow;
  return {row + part * 16, row + kTailAt + part * 8, base + int64_t(page_size) * kRowBytes + within * kScaleBytes, live};
}

DEVICE void start_copy(Addresses row, Staging& staging) {
  const int own = thread_index();
#pragma unroll
  for (int step = 0; step < kFp8Steps; ++step) copy_async(&staging.fp8[step][own], row.own + step * kStepDims, row.live);
  copy_async(&staging.tail[own], row.tail, row.live);
  copy_async(&staging.rope[own], row.own + kFp8Dims, row.live);
  copy_async(&staging.exponents[own], row.scales, row.live);
}

DEVICE Raw read_staged(const Staging& staging) {
  const int own = thread_index();
  Raw raw;
#pragma unroll
  for (int step = 0; step < kFp8Steps; ++step) raw.fp8[step] = load_shared<Chunk>(&staging.fp8[step][own]);
  raw.tail = load_shared<EightBytes>(&staging.tail[own]);
  raw.rope = load_shared<Chunk>(&staging.rope[own]);
  raw.exponents = load_shared<EightBytes>(&staging.exponents[own]);
  return raw;
}

DEVICE Raw load_unstaged(Addresses row) {
  Raw raw = {};
  if (!row.live) return raw;
#pragma unroll
  for (int step = 0; step < kFp8Steps; ++step) raw.fp8[step] = load_global<Chunk>(row.own + step * kStepDims);
  raw.tail = load_global<EightBytes>(row.tail);
  raw.rope = load_global<Chunk>(row.own + kFp8Dims);
  raw.exponents = load_global<EightBytes>(row.scales);
  return raw;
}

// Eight FP8 codes times a scale. In a bf16's top bits, a code is 2^120 times too small, subnormal or not.
// The two factors stay apart, because their product overflows for scales above 2^7.
DEVICE Chunk widen(uint32_t low_codes, uint32_t high_codes, uint32_t scale) {
  constexpr uint32_t kTwoTo120 = 0x7b807b80u;
  Chunk values;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t pair = pick_bytes(i < 2 ? low_codes : high_codes, 0, i % 2 ? 0x3424 : 0x1404);
    const uint32_t small = (pair & 0x80008000u) | (pair >> 4 & 0x07f007f0u);
    values.at[i] = multiply_bf16x2(multiply_bf16x2(small, kTwoTo120), scale);
  }
  return values;
}

// The power of two that one of four exponent bytes stands for, as two bf16.
DEVICE uint32_t scale_of(uint32_t exponents, int byte) { return (exponents >> byte * 8 & 0xff) * 0x00800080u; }

// Whether a row has a rope value that is not finite, or a scale from 2^113, under which a code may overflow.
DEVICE bool may_not_be_finite(const Raw& raw) {
  const auto large = [](uint32_t bytes) { return bytes & bytes << 1 & bytes << 2 & bytes << 3 & 0x80808080u; };
  uint32_t found = large(raw.exponents.at[0]) | large(raw.exponents.at[1] & 0x00ffffffu);
#pragma unroll
  for (int i = 0; i < 4; ++i) found |= ((raw.rope.at[i] & 0x7f807f80u) + 0x00800080u) & 0x80008000u;
  return lanes_where(found) >> (thread_index() % kLanes & -kThreadsPerRow) & 0xff;
}

DEVICE void dequantise(Raw raw, uint32_t readers, Tile& tile) {
  const int row = thread_index() / kThreadsPerRow, part = thread_index() % kThreadsPerRow;
  // The rows that do not read it give it the weight 0, and 0 x NaN is NaN. A graph's padding reads such a row.
  if constexpr (kQueryRows > 1)
    if (may_not_be_finite(raw)) raw.rope = {}, raw.exponents = {}, readers |= kNotFinite;
  // A step covers two groups of 64 dims. The second group's threads store their halves in the other
  // order, so that the eight stores of one instruction fall in different banks.
  const bool second = part >= kThreadsPerRow / 2;
#pragma unroll
  for (int step = 0; step < kFp8Steps; ++step) {
    const uint32_t scale = scale_of(raw.exponents.at[step / 2], step % 2 * 2 + second);
    const uint32_t(&codes)[4] = raw.fp8[step].at;
    uint16_t* own = &tile.keys[row][step * kStepDims + part * 16];
    store_shared(own + second * 8, widen(second ? codes[2] : codes[0], second ? codes[3] : codes[1], scale));
    store_shared(own + !second * 8, widen(second ? codes[0] : codes[2], second ? codes[1] : codes[3], scale));
  }
  store_shared(&tile.keys[row][kTailAt + part * 8], widen(raw.tail.at[0], raw.tail.at[1], scale_of(raw.exponents.at[1], 2)));
  store_shared(&tile.keys[row][kFp8Dims + part * 8], raw.rope);
  if (part == 0) store_shared(&tile.readers[row], readers);
}

// The tiles between `begin` and `end`, in order. Rows are fetched kAhead tiles ahead, and slots one more.
struct Pipeline {
  static constexpr int kAhead = kStages ? kStages : 1;
  const Arguments& a;
  const Lists& lists;
  Staging* stages;
  const int begin, end;

  Entry next = {};
  std::conditional_t<kQueryRows == 1, bool, uint32_t> readers[kAhead] = {};  // of the rows on their way
  Raw unstaged = {};

  // `meanwhile` runs while the first slots are on their way.
  template <class Work>
  DEVICE void fill(Work meanwhile) {
    Entry entries[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) entries[i] = lists.entry(begin + i, end);
    next = lists.entry(begin + kAhead, end);
    meanwhile();
#pragma unroll
    for (int i = 0; i < kAhead; ++i) fetch(begin + i, entries[i]);
  }

  DEVICE void take(int tile, Tile& into) {
    const auto own = readers[0];
    if constexpr (kStages) {
      wait_for_copies<kAhead - 1>();
      const Raw raw = read_staged(stages[uint32_t(tile) % kAhead]);
      advance(tile);
      dequantise(raw, own, into);
    } else {
      dequantise(unstaged, own, into);
      advance(tile);
    }
  }

  DEVICE void advance(int tile) {
    fetch(tile + kAhead, next);
    next = lists.entry(tile + kAhead + 1, end);
  }

  DEVICE void fetch(int tile, Entry entry) {
    const Addresses row = addresses_of(a, entry);
#pragma unroll
    for (int i = 1; i < kAhead; ++i) readers[i - 1] = readers[i];
    readers[kAhead - 1] = row.live ? entry.readers : 0;
    if constexpr (kStages) {
      if (tile < end) start_copy(row, stages[uint32_t(tile) % kAhead]);
      commit_copies();  // an empty group too, because the wait counts groups
    } else {
      unstaged = load_unstaged(row);
    }
  }
};
