// A block's index lists, as one sequence of tiles.
#pragma once
#include <type_traits>

#include "grouping.h"

// The cache row that this thread helps to copy in one tile.
struct Entry {
  int slot;          // or -1
  bool first;        // of the two caches
  uint32_t readers;  // a bit for each query row of the block
};

DEVICE int tiles_in(int length) { return (length + kTileRows - 1) / kTileRows; }
DEVICE int place_in(int tile) { return tile * kTileRows + thread_index() / kThreadsPerRow; }

// One query row's two lists.
struct OwnLists {
  const Arguments& a;
  const int64_t row = block_x();
  const int first_length = list_length(a.first, row), second_length = list_length(a.second, row);
  const int first_tiles = tiles_in(first_length), tiles = first_tiles + tiles_in(second_length);

  DEVICE Entry entry(int tile, int end) const {
    const bool first = tile < first_tiles;
    const int place = place_in(first ? tile : tile - first_tiles);
    const int32_t* list = first ? a.first.indices + row * a.first.index_stride
                                : a.second.indices + row * a.second.index_stride;
    const bool listed = tile < end && place < (first ? first_length : second_length);
    return {listed ? load_global<int32_t>(list + place) : -1, first, 1};
  }
};

// The runs that group_rows made of several query rows' lists. Each lane knows one run.
struct GroupedLists {
  const Arguments& a;
  const int lane = thread_index() % kLanes;
  const int length = lane < segment_count(a) ? load_global<int32_t>(a.run_lengths + int64_t(block_x()) * kLanes + lane) : 0;
  const int end_tile = warp_prefix_sum(tiles_in(length), lane), tiles = shuffle(end_tile, kLanes - 1);

  DEVICE Entry entry(int tile, int end) const {
    const int run = count_bits(lanes_where(end_tile <= tile)) % kLanes;
    const int place = place_in(tile - shuffle(end_tile - tiles_in(length), run));
    const bool listed = place < shuffle(length, run) && tile < end;
    const Segment segment = segment_at(a, run);
    const Listed found = listed ? load_global<Listed>(run_at(a, segment) + place) : Listed{-1, 0};
    return {found.slot, segment.first, found.readers};
  }
};

using Lists = std::conditional_t<kQueryRows == 1, OwnLists, GroupedLists>;
