// Unites the lists of neighbouring query rows, so that a cache row which several of them read is copied once.
// A prefill's rows, and one request's draft tokens, have most of theirs in common.
//
// A block takes one group of rows and one segment of one list, and writes one run of entries: first each row's
// own, and then those that are shared. So most tiles serve either one row or several, and no tile is padded
// but a run's last.
#pragma once
#include "warp.h"

constexpr int kSegment = kQueryRows > 2 ? 512 : 1024;  // places of a list, and threads
constexpr int kBucketBits = 12, kBuckets = 1 << kBucketBits;
static_assert(kBuckets >= 2 * kQueryRows * kSegment, "the table must stay half empty");
constexpr int kKinds = 2 * kQueryRows;  // each row's own entries, and the shared ones that it is the first to list
constexpr uint32_t kNowhere = ~0u;

struct Segment {
  bool first;  // of the two lists
  int start;
};

// A hash table of the group's slots.
struct Grouping {
  int32_t slots[kBuckets];
  uint32_t first_places[kBuckets];  // in the last row that lists the slot
  uint32_t readers[kBuckets];
  int32_t counts[kKinds][kLanes];
};

HOST_DEVICE int segments_in(int width) { return (width + kSegment - 1) / kSegment; }
HOST_DEVICE int segment_count(const Arguments& a) { return segments_in(a.first.width) + segments_in(a.second.width); }

DEVICE Segment segment_at(const Arguments& a, int index) {
  const int in_first = segments_in(a.first.width);
  return {index < in_first, (index < in_first ? index : index - in_first) * kSegment};
}

DEVICE Listed* run_at(const Arguments& a, Segment segment) {
  const int64_t group = int64_t(block_x()) * (a.first.width + a.second.width);
  return a.runs + (group + (segment.first ? 0 : a.first.width) + segment.start) * kQueryRows;
}

DEVICE int list_length(const Source& source, int64_t row) {
  const int length = source.lengths ? load_global<int32_t>(source.lengths + row) : source.width;
  return length < 0 ? 0 : length < source.width ? length : source.width;
}

DEVICE int insert(Grouping& table, int slot) {
  for (int bucket = uint32_t(slot) * 0x9e3779b1u >> (32 - kBucketBits);; bucket = (bucket + 1) % kBuckets) {
    const int held = compare_and_swap_shared(&table.slots[bucket], -1, slot);
    if (held < 0 || held == slot) return bucket;
  }
}

// Gives each entry its readers. One that an earlier row has listed is left with none.
DEVICE void unite(Grouping& table, Listed (&entries)[kQueryRows]) {
  int owned[kQueryRows];
#pragma unroll
  for (int i = 0; i < kQueryRows; ++i) {
    const uint32_t place = (kQueryRows - i) * kSegment + thread_index();  // a later row's are all smaller
    const int bucket = entries[i].slot < 0 ? -1 : insert(table, entries[i].slot);
    if (bucket >= 0) keep_least_shared(&table.first_places[bucket], place);
    barrier();
    owned[i] = -1;
    entries[i].readers = bucket < 0 ? 0 : 1u << i;
    // A repeated slot counts each time, so only its first place in a row is united.
    if (bucket >= 0 && load_shared<uint32_t>(&table.first_places[bucket]) == place) {
      const uint32_t earlier = load_shared<uint32_t>(&table.readers[bucket]);
      store_shared<uint32_t>(&table.readers[bucket], earlier | 1u << i);
      if (earlier) entries[i].readers = 0;
      else owned[i] = bucket;
    }
    barrier();
  }
#pragma unroll
  for (int i = 0; i < kQueryRows; ++i)
    if (owned[i] >= 0) entries[i].readers = load_shared<uint32_t>(&table.readers[owned[i]]);
}

// Each kind keeps the order of its list, so a result is repeatable. Returns the run's length.
DEVICE int write_run(Listed* run, Grouping& table, const Listed (&entries)[kQueryRows]) {
  const int warp = thread_index() / kLanes, lane = thread_index() % kLanes;
  uint32_t members[kKinds];
#pragma unroll
  for (int kind = 0; kind < kKinds; ++kind) {
    const int readers = count_bits(entries[kind % kQueryRows].readers);
    members[kind] = lanes_where(kind < kQueryRows ? readers == 1 : readers > 1);
    if (lane == 0) store_shared<int32_t>(&table.counts[kind][warp], count_bits(members[kind]));
  }
  barrier();
  int length = 0;
#pragma unroll
  for (int kind = 0; kind < kKinds; ++kind) {
    const int after = warp_prefix_sum(lane < kSegment / kLanes ? load_shared<int32_t>(&table.counts[kind][lane]) : 0, lane);
    const int at = length + shuffle(after, warp) - count_bits(members[kind] >> lane);
    if (members[kind] >> lane & 1) store_global(run + at, entries[kind % kQueryRows]);
    length += shuffle(after, kLanes - 1);
  }
  return length;
}

KERNEL(kSegment, 1) void group_rows(Arguments a) {
  auto& table = *static_cast<Grouping*>(shared_memory());
  const Segment segment = segment_at(a, block_y());
  const Source source = segment.first ? a.first : a.second;

  Listed entries[kQueryRows];
  int longest = 0, run_length = 0;
#pragma unroll
  for (int i = 0; i < kQueryRows; ++i) {
    const int64_t row = int64_t(block_x()) * kQueryRows + i;
    const int length = row < a.rows ? list_length(source, row) : 0, place = segment.start + thread_index();
    entries[i].slot = place < length ? load_global<int32_t>(source.indices + row * source.index_stride + place) : -1;
    longest = length > longest ? length : longest;
  }
  if (longest > segment.start) {
    for (int bucket = thread_index(); bucket < kBuckets; bucket += kSegment) {
      store_shared<int32_t>(&table.slots[bucket], -1);
      store_shared(&table.first_places[bucket], kNowhere);
      store_shared<uint32_t>(&table.readers[bucket], 0);
    }
    barrier();
    unite(table, entries);
    run_length = write_run(run_at(a, segment), table, entries);
  }
  if (thread_index() == 0) store_global<int32_t>(a.run_lengths + int64_t(block_x()) * kLanes + block_y(), run_length);
}
