// Finds the cache rows that two neighbouring query rows have in common, as one request's draft tokens do.
//
// A block takes one pair and one segment of one list, and sorts its live entries into three runs: the first
// row's own, the second row's own, and those of both. A tile then serves one row or both, and never holds
// a cache row that is dead for a row it serves. That matters, because a graph's padding reads a slot with
// NaN, and may be paired with a real row.
#pragma once
#include "warp.h"

constexpr int kSegment = 1024;  // places of a list, and threads
constexpr int kRunsPerSegment = 3;
constexpr int kBucketBits = 11, kBuckets = 1 << kBucketBits;
constexpr uint32_t kNowhere = ~0u;

struct Segment {
  bool first;  // of the two lists
  int start;
};

// A hash table from each slot of the first row to its first place in both rows.
struct Pairing {
  int32_t slots[kBuckets];
  uint32_t places[2][kBuckets];
  int32_t counts[kRunsPerSegment][kSegment / kLanes];
};

HOST_DEVICE int segments_in(int width) { return (width + kSegment - 1) / kSegment; }
HOST_DEVICE int segment_count(const Arguments& a) { return segments_in(a.first.width) + segments_in(a.second.width); }

DEVICE Segment segment_at(const Arguments& a, int index) {
  const int in_first = segments_in(a.first.width);
  return {index < in_first, (index < in_first ? index : index - in_first) * kSegment};
}

// Run `kind` is read by the rows whose bits are set in kind + 1.
DEVICE int32_t* run_at(const Arguments& a, Segment segment, int kind) {
  const int64_t lists = int64_t(block_x()) * kRunsPerSegment + kind;
  return a.runs + lists * (a.first.width + a.second.width) + (segment.first ? 0 : a.first.width) + segment.start;
}

DEVICE int list_length(const Source& source, int64_t row) {
  const int length = source.lengths ? load_global<int32_t>(source.lengths + row) : source.width;
  return length < 0 ? 0 : length < source.width ? length : source.width;
}

DEVICE int first_bucket(int slot) { return uint32_t(slot) * 0x9e3779b1u >> (32 - kBucketBits); }

DEVICE int insert(Pairing& table, int slot) {
  for (int bucket = first_bucket(slot);; bucket = (bucket + 1) % kBuckets) {
    const int held = compare_and_swap_shared(&table.slots[bucket], -1, slot);
    if (held < 0 || held == slot) return bucket;
  }
}

DEVICE int find(const Pairing& table, int slot) {
  for (int bucket = first_bucket(slot);; bucket = (bucket + 1) % kBuckets) {
    const int held = load_shared<int32_t>(&table.slots[bucket]);
    if (held < 0 || held == slot) return held < 0 ? -1 : bucket;
  }
}

// Each run keeps the order of its list, so a result is repeatable.
DEVICE void write_runs(const Arguments& a, Segment segment, Pairing& table, const int (&slots)[kRunsPerSegment]) {
  const int warp = thread_index() / kLanes, lane = thread_index() % kLanes;
  uint32_t members[kRunsPerSegment];
#pragma unroll
  for (int kind = 0; kind < kRunsPerSegment; ++kind) {
    members[kind] = lanes_where(slots[kind] >= 0);
    if (lane == 0) store_shared<int32_t>(&table.counts[kind][warp], count_bits(members[kind]));
  }
  barrier();
#pragma unroll
  for (int kind = 0; kind < kRunsPerSegment; ++kind) {
    const int after_warp = warp_sum(lane <= warp ? load_shared<int32_t>(&table.counts[kind][lane]) : 0, lane);
    const int at = after_warp - count_bits(members[kind] >> lane);
    if (slots[kind] >= 0) store_global<int32_t>(run_at(a, segment, kind) + at, slots[kind]);
    if (thread_index() == kSegment - 1)
      store_global<int32_t>(a.run_lengths + block_x() * kLanes + block_y() * kRunsPerSegment + kind, after_warp);
  }
}

KERNEL(kSegment, 1) void pair_rows(Arguments a) {
  auto& table = *static_cast<Pairing*>(shared_memory());
  const Segment segment = segment_at(a, block_y());
  const Source source = segment.first ? a.first : a.second;
  const uint32_t own = thread_index();

  int slots[2], longest = 0;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int64_t row = int64_t(block_x()) * 2 + i;
    const int length = row < a.rows ? list_length(source, row) : 0, place = segment.start + own;
    slots[i] = place < length ? load_global<int32_t>(source.indices + row * source.index_stride + place) : -1;
    longest = length > longest ? length : longest;
  }
  if (longest <= segment.start) {
    if (own < kRunsPerSegment)
      store_global<int32_t>(a.run_lengths + block_x() * kLanes + block_y() * kRunsPerSegment + own, 0);
    return;
  }
  for (int bucket = own; bucket < kBuckets; bucket += kSegment) {
    store_shared<int32_t>(&table.slots[bucket], -1);
    store_shared(&table.places[0][bucket], kNowhere);
    store_shared(&table.places[1][bucket], kNowhere);
  }
  barrier();
  const int first_at = slots[0] < 0 ? -1 : insert(table, slots[0]);
  if (first_at >= 0) keep_least_shared(&table.places[0][first_at], own);
  barrier();
  const int second_at = slots[1] < 0 ? -1 : find(table, slots[1]);
  if (second_at >= 0) keep_least_shared(&table.places[1][second_at], own);
  barrier();

  // A repeated slot counts each time, so only its first places are joined.
  const bool first_joins = first_at >= 0 && load_shared<uint32_t>(&table.places[0][first_at]) == own &&
                           load_shared<uint32_t>(&table.places[1][first_at]) != kNowhere;
  const bool second_joins = second_at >= 0 && load_shared<uint32_t>(&table.places[1][second_at]) == own;
  write_runs(a, segment, table, {first_joins ? -1 : slots[0], second_joins ? -1 : slots[1], first_joins ? slots[0] : -1});
}
