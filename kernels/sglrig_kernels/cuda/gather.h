// Brings a tile of cache rows into shared memory, as bf16. Eight threads share a row.
//
// A thread converts the very bytes that it copied. So no barrier stands between the two, and once it
// has them in registers it can start the next tile's copy into the same place.
#pragma once
#include "arguments.h"

constexpr int kThreads = 256;
constexpr int kThreadsPerRow = kThreads / kTileRows;
constexpr int kFp8Chunks = kFp8Dims / 16;
constexpr int kFp8Steps = 4;  // the last is for half of the threads
constexpr int kTilePitch = kDim + 8;  // rows start 16 bytes apart in the banks, as ldmatrix needs

struct Staging {
  Chunk fp8[kFp8Steps][kThreads];
  Chunk rope[kThreads];
};

struct Tile {
  uint16_t keys[kTileRows][kTilePitch];
  int32_t live[kTileRows];
};

// A row's two index lists, as one sequence of tiles.
struct Lists {
  int64_t row;
  int first_length, second_length, first_tiles, tiles;
};

// What a thread knows of the row that it is copying.
struct Pending {
  Pack<uint32_t, 2> exponents;
  bool live;
};

struct Raw {
  Chunk fp8[kFp8Steps], rope;
  Pending row;
};

DEVICE int list_length(const Source& source, int64_t row) {
  const int length = source.lengths ? load_global<int32_t>(source.lengths + row) : source.width;
  return length < 0 ? 0 : length < source.width ? length : source.width;
}

DEVICE Lists lists_of(const Arguments& a, int64_t row) {
  const int first = list_length(a.first, row), second = list_length(a.second, row);
  const int first_tiles = (first + kTileRows - 1) / kTileRows;
  return {row, first, second, first_tiles, first_tiles + (second + kTileRows - 1) / kTileRows};
}

// The slot of this thread's row in that tile, or -1.
DEVICE int read_slot(const Arguments& a, const Lists& lists, int tile, int end) {
  const bool first = tile < lists.first_tiles;
  const int place = (first ? tile : tile - lists.first_tiles) * kTileRows + thread_index() / kThreadsPerRow;
  const int32_t* list = first ? a.first.indices + lists.row * a.first.index_stride
                              : a.second.indices + lists.row * a.second.index_stride;
  const bool listed = tile < end && place < (first ? lists.first_length : lists.second_length);
  return listed ? load_global<int32_t>(list + place) : -1;
}

DEVICE bool has_fp8_step(int step) { return step * kThreadsPerRow + thread_index() % kThreadsPerRow < kFp8Chunks; }

DEVICE Pending start_gather(const Arguments& a, bool first, int slot, Staging& staging) {
  const uint32_t page_size = first ? a.first.page_size : a.second.page_size;
  const bool live = slot >= 0 && slot < (first ? a.first.slots : a.second.slots);
  const uint32_t at = live ? slot : 0;
  const int64_t page = at / page_size, within = at % page_size;
  const uint8_t* base = first ? a.first.cache + page * a.first.page_stride
                              : a.second.cache + page * a.second.page_stride;
  const uint8_t* own = base + within * kRowBytes + thread_index() % kThreadsPerRow * 16;
#pragma unroll
  for (int step = 0; step < kFp8Steps; ++step)
    if (has_fp8_step(step)) copy_async(&staging.fp8[step][thread_index()], own + step * kThreadsPerRow * 16, live);
  copy_async(&staging.rope[thread_index()], own + kFp8Dims, live);

  Pending pending = {{}, live};
  const uint8_t* scales = base + int64_t(page_size) * kRowBytes + within * kScaleBytes;
  if (live) pending.exponents = load_global<Pack<uint32_t, 2>>(scales);
  return pending;
}

DEVICE Raw finish_gather(const Staging& staging, Pending row) {
  wait_for_copies();
  Raw raw = {};
#pragma unroll
  for (int step = 0; step < kFp8Steps; ++step)
    if (has_fp8_step(step)) raw.fp8[step] = load_shared<Chunk>(&staging.fp8[step][thread_index()]);
  raw.rope = load_shared<Chunk>(&staging.rope[thread_index()]);
  raw.row = row;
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

DEVICE void dequantise(const Raw& raw, Tile& tile) {
  const int row = thread_index() / kThreadsPerRow, part = thread_index() % kThreadsPerRow;
  // A step covers two groups of 64 dims. The second group's threads store their halves in the other
  // order, so that the eight stores of one instruction fall in different banks.
  const bool second = part >= kThreadsPerRow / 2;
#pragma unroll
  for (int step = 0; step < kFp8Steps; ++step) {
    if (!has_fp8_step(step)) continue;
    const uint32_t exponent = raw.row.exponents.at[step / 2] >> (step % 2 * 16 + second * 8) & 0xff;
    const uint32_t scale = exponent * 0x00800080u;
    const uint32_t(&codes)[4] = raw.fp8[step].at;
    uint16_t* own = &tile.keys[row][(step * kThreadsPerRow + part) * 16];
    store_shared(own + second * 8, widen(second ? codes[2] : codes[0], second ? codes[3] : codes[1], scale));
    store_shared(own + !second * 8, widen(second ? codes[0] : codes[2], second ? codes[1] : codes[3], scale));
  }
  store_shared(&tile.keys[row][kFp8Dims + part * 8], raw.rope);
  if (part == 0) store_shared<int32_t>(&tile.live[row], raw.row.live);
}
