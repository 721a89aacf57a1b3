// Sparse-MLA attention. A block takes one query row or a few, a group of heads, and one split of the tiles.
//
// Cache rows lie on the M side of each matrix product and heads on the N side, which is 8 wide, so
// TP8's eight heads waste nothing. kOctets is the number of such eights in the block.
#include "gather.h"
#include "merge.h"

constexpr int kWarps = kThreads / kLanes;
constexpr int kQuarters = 4;  // for the scores, the warps split a tile into 2 halves of rows x 4 of dims
constexpr int kScoreSteps = kDim / kQuarters / 16;
constexpr int kSumSteps = kDim / kWarps / 16;  // for the sums, each warp owns 64 dims

// Each pitch is padded so that a warp's access has no bank conflict.
template <int kOctets>
union Shared {
  static constexpr int kHeads = kOctets * 8;
  struct {
    Tile tile;
    float scores[kQuarters][kHeads][kTileRows + 4];
    uint16_t shares[kHeads][kTileRows + 8];
    float kept[kHeads];
  } loop;
  float sums[kHeads][kDim + 4];
  int32_t is_last;
};

// The staging buffers follow what the loop uses, and the sums overwrite them too.
template <int kOctets>
constexpr int kLoopBytes = sizeof(Shared<kOctets>::loop) + kStages * sizeof(Staging);
template <int kOctets>
constexpr int kSharedBytes = kLoopBytes<kOctets> > sizeof(Shared<kOctets>) ? kLoopBytes<kOctets> : sizeof(Shared<kOctets>);

template <int kOctets>
struct Block {
  static constexpr int kOctetsPerRow = kOctets / kQueryRows;
  const Arguments& a;
  Shared<kOctets>& shared;
  const int warp = thread_index() / kLanes, lane = thread_index() % kLanes;
  const int group = lane / 4, pair = lane % 4 * 2;  // this lane's place in mma's fragments
  uint32_t readers = 1;                              // of the present tile

  uint32_t q[kOctets][kScoreSteps][2] = {};
  float sums[kOctets][kSumSteps][4] = {};
  // Of head `warp` in each octet. The total is this lane's part of it until the end.
  Weight weights[kOctets] = {};

  DEVICE int64_t row_of(int octet) const { return int64_t(block_x()) * kQueryRows + octet / kOctetsPerRow; }
  DEVICE int head_of(int octet, int i) const { return (block_y() * kOctetsPerRow + octet % kOctetsPerRow) * 8 + i; }
  DEVICE bool exists(int octet, int i) const { return row_of(octet) < a.rows && head_of(octet, i) < a.heads; }
  DEVICE bool reads(int octet) const { return kQueryRows == 1 || readers >> octet / kOctetsPerRow & 1; }

  DEVICE void load_queries() {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      if (!exists(octet, group)) continue;
      const uint16_t* own =
          a.q + row_of(octet) * a.q_row_stride + head_of(octet, group) * a.q_head_stride + first_score_dim() + pair;
#pragma unroll
      for (int step = 0; step < kScoreSteps; ++step) {
        q[octet][step][0] = load_global<uint32_t>(own + step * 16);
        q[octet][step][1] = load_global<uint32_t>(own + step * 16 + 8);
      }
    }
  }

  DEVICE void find_readers() {
    const uint32_t own = load_shared<uint32_t>(&shared.loop.tile.readers[lane]);
    readers = 0;
#pragma unroll
    for (int i = 0; i < kQueryRows; ++i) readers |= (lanes_where(own >> i & 1) != 0) << i;
  }

  DEVICE int first_score_dim() const { return warp / 2 * (kDim / kQuarters); }

  DEVICE void scores() {
    const int first_row = warp % 2 * 16;
    float partial[kOctets][4] = {};
#pragma unroll
    for (int step = 0; step < kScoreSteps; ++step) {
      uint32_t keys[4];
      load_matrices(keys, &shared.loop.tile.keys[first_row + lane % 16][first_score_dim() + step * 16 + lane / 16 * 8]);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet)
        if (reads(octet)) multiply_add(partial[octet], keys, q[octet][step][0], q[octet][step][1]);
    }
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        store_shared(&shared.loop.scores[warp / 2][octet * 8 + pair + i % 2][first_row + group + i / 2 * 8],
                     partial[octet][i]);
  }

  // A warp takes a head, and a lane takes a row.
  DEVICE void softmax() {
    const uint32_t own = load_shared<uint32_t>(&shared.loop.tile.readers[lane]);
    const float scale = kQueryRows > 1 && own & kNotFinite ? NAN : a.scale;
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      if (!reads(octet)) continue;
      const int head = octet * 8 + warp;
      float score = 0.f;
#pragma unroll
      for (int quarter = 0; quarter < kQuarters; ++quarter)
        score += load_shared<float>(&shared.loop.scores[quarter][head][lane]);
      const bool live = kQueryRows == 1 ? own : own >> octet / kOctetsPerRow & 1;
      score = live ? score * scale : -INFINITY;
      const float most = fmaxf(weights[octet].most, warp_max(score, lane));
      const float kept = exp2f(weights[octet].most - most), share = exp2f(score - most);
      weights[octet] = {most, weights[octet].total * kept + share};
      store_shared<uint16_t>(&shared.loop.shares[head][lane], to_bf16x2(share, 0.f));
      if (lane == 0) store_shared(&shared.loop.kept[head], kept);
    }
  }

  DEVICE void accumulate() {
    uint32_t shares[kOctets][4] = {};
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      if (!reads(octet)) continue;
      load_matrices(shares[octet], &shared.loop.shares[octet * 8 + lane % 8][lane / 8 * 8]);
      const auto kept = load_shared<Pack<float, 2>>(&shared.loop.kept[octet * 8 + pair]);
#pragma unroll
      for (int step = 0; step < kSumSteps; ++step)
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[octet][step][i] *= kept.at[i % 2];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int step = 0; step < kSumSteps; ++step) {
        const int row = half * 16 + lane % 8 + lane / 16 * 8, dim = (warp * kSumSteps + step) * 16 + lane / 8 % 2 * 8;
        uint32_t values[4];
        load_matrices_transposed(values, &shared.loop.tile.keys[row][dim]);
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet)
          if (reads(octet)) multiply_add(sums[octet][step], values, shares[octet][half * 2], shares[octet][half * 2 + 1]);
      }
  }

  // The sums pass through shared memory, so that each head leaves as one contiguous run.
  DEVICE void write() {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
#pragma unroll
      for (int step = 0; step < kSumSteps; ++step)
#pragma unroll
        for (int i = 0; i < 4; ++i)
          store_shared(&shared.sums[octet * 8 + pair + i % 2][(warp * kSumSteps + step) * 16 + group + i / 2 * 8],
                       sums[octet][step][i]);
    barrier();
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      if (exists(octet, warp)) write_head(octet, {weights[octet].most, warp_sum(weights[octet].total, lane)});
  }

  DEVICE void write_head(int octet, Weight weight) {
    const int head = head_of(octet, warp);
    const int64_t at = row_of(octet) * a.heads + head, split = at * a.splits + block_z();
    const bool whole = a.splits == 1;
    if (lane == 0) whole ? write_lse(a, at, weight) : store_global(a.weights + split * 2, weight);
    if (!whole && weight.total == 0.f) return;
    const float factor = whole ? normaliser(a, head, weight) : 0.f;
#pragma unroll
    for (int step = 0; step < kDim / 4 / kLanes; ++step) {
      const int dim = (step * kLanes + lane) * 4;
      const Floats sum = load_shared<Floats>(&shared.sums[octet * 8 + warp][dim]);
      whole ? write_out(a, at, dim, sum, factor) : store_global(a.sums + split * kDim + dim, sum);
    }
  }

  DEVICE void merge_if_last() {
    if (!is_last_to_finish(a, shared.is_last)) return;
#pragma unroll 1
    for (int octet = 0; octet < kOctets; ++octet)
      if (exists(octet, warp)) merge_head<kDim / 4 / kLanes>(a, row_of(octet), head_of(octet, warp), 0);
  }
};

template <int kOctets>
KERNEL(kThreads, kBlocksPerSm) void attend(Arguments a) {
  auto& shared = *static_cast<Shared<kOctets>*>(shared_memory());
  auto* stages = reinterpret_cast<Staging*>(&shared.loop + 1);
  Block<kOctets> block{a, shared};
  const Lists lists{a};
  const int begin = lists.tiles * block_z() / a.splits, end = lists.tiles * (block_z() + 1) / a.splits;
  Pipeline pipeline{a, lists, stages, begin, end};

  if (begin < end) pipeline.fill([&] { block.load_queries(); });
#pragma unroll 1
  for (int tile = begin; tile < end; ++tile) {
    pipeline.take(tile, shared.loop.tile);
    barrier();
    if constexpr (kQueryRows > 1) block.find_readers();
    block.scores();
    barrier();
    block.softmax();
    barrier();
    block.accumulate();
    barrier();
  }
  block.write();
  if constexpr (kMerges)
    if (a.arrivals) block.merge_if_last();
}

template <int kHeads>
const char* run(const Arguments& a, int heads_per_block, void* stream) {
  if constexpr (kHeads > 8)
    if (heads_per_block < kHeads) return run<kHeads / 2>(a, heads_per_block, stream);
  constexpr int kOctets = kHeads / 8 * kQueryRows;
  const int rows = (a.rows + kQueryRows - 1) / kQueryRows, groups = (a.heads + kHeads - 1) / kHeads;
  const char* error = nullptr;
  if constexpr (kQueryRows > 1) error = launch(group_rows, rows, segment_count(a), 1, kSegment, sizeof(Grouping), stream, a);
  if (!error) error = launch(attend<kOctets>, rows, groups, a.splits, kThreads, kSharedBytes<kOctets>, stream, a);
  if (!error && a.splits > 1 && !a.arrivals) error = launch(merge, a.rows, a.heads, 1, kMergeThreads, 0, stream, a);
  return error;
}

extern "C" const char* sparse_mla_decode(const Arguments* a, int heads_per_block, void* stream) {
  return run<kMostHeads>(*a, heads_per_block, stream);
}

extern "C" int shared_bytes(int heads_per_block) {
  const int octets = heads_per_block / 8 * kQueryRows;
  return octets == 1 ? kSharedBytes<1> : octets == 2 ? kSharedBytes<2> : kSharedBytes<4>;
}
