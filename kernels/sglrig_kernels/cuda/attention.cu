// Sparse-MLA decode. A block takes one query row or a pair, a group of heads, and one split of the tiles.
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
  // Where the registers allow it. The tile is then free one barrier sooner.
  static constexpr bool kLoadsValuesEarly = X_V && (kBlocksPerSm == 1 || kOctets == 1);
  const Arguments& a;
  Shared<kOctets>& shared;
  const int warp = thread_index() / kLanes, lane = thread_index() % kLanes;
  const int group = lane / 4, pair = lane % 4 * 2;  // this lane's place in mma's fragments
  uint32_t readers = 1;                              // of the present tile

  uint32_t q[kOctets][kScoreSteps / 2][4];
  uint32_t values[2][kSumSteps][4];
  float sums[kOctets][kSumSteps][4] = {};
  // Of head `warp` in each octet. The total is this lane's part of it until the end.
  Weight weights[kOctets] = {};

  DEVICE int64_t row_of(int octet) const { return int64_t(block_x()) * kQueryRows + octet / kOctetsPerRow; }
  DEVICE int head_of(int octet, int i) const { return (block_y() * kOctetsPerRow + octet % kOctetsPerRow) * 8 + i; }
  DEVICE bool exists(int octet, int i) const { return row_of(octet) < a.rows && head_of(octet, i) < a.heads; }
  DEVICE bool reads(int octet) const { return kQueryRows == 1 || readers >> octet / kOctetsPerRow & 1; }

  // The queries pass through the tile, a head to a row. Straight from global memory, a lane would take 4 bytes.
  DEVICE void start_copy_of_queries() {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const bool live = exists(octet, warp);
      const uint16_t* head = a.q + (live ? row_of(octet) * a.q_row_stride + head_of(octet, warp) * a.q_head_stride : 0);
#pragma unroll
      for (int dim = 0; dim < kDim; dim += kLanes * 8)
        copy_async(reinterpret_cast<Chunk*>(&shared.loop.tile.keys[octet * 8 + warp][dim + lane * 8]), head + dim + lane * 8, live);
    }
    commit_copies();
  }

  DEVICE void load_queries() {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
#pragma unroll
      for (int step = 0; step < kScoreSteps; step += 2)
        load_matrices(q[octet][step / 2], &shared.loop.tile.keys[octet * 8 + lane % 8][first_score_dim() + step * 16 + lane / 8 * 8]);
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
        if (reads(octet)) multiply_add(partial[octet], keys, q[octet][step / 2][step % 2 * 2], q[octet][step / 2][step % 2 * 2 + 1]);
    }
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        store_shared(&shared.loop.scores[warp / 2][octet * 8 + pair + i % 2][first_row + group + i / 2 * 8],
                     partial[octet][i]);
  }

  // A warp takes a head, and a lane takes a row. All loads come first, so that the octets' steps overlap.
  DEVICE void softmax() {
    const bool live = load_shared<int32_t>(&shared.loop.tile.live[lane]);
    float scores[kOctets] = {};
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
#pragma unroll
      for (int quarter = 0; quarter < kQuarters; ++quarter)
        scores[octet] += load_shared<float>(&shared.loop.scores[quarter][octet * 8 + warp][lane]);
    if constexpr (kLoadsValuesEarly) load_values();
    float mosts[kOctets];
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      scores[octet] = live && reads(octet) ? scores[octet] * a.scale : -INFINITY;
      mosts[octet] = fmaxf(weights[octet].most, warp_max(scores[octet]));
    }
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const float kept = two_to(weights[octet].most - mosts[octet]), share = two_to(scores[octet] - mosts[octet]);
      weights[octet] = {mosts[octet], weights[octet].total * kept + share};
      store_shared<uint16_t>(&shared.loop.shares[octet * 8 + warp][lane], to_bf16x2(share, 0.f));
      if (lane == 0) store_shared(&shared.loop.kept[octet * 8 + warp], kept);
    }
  }

  DEVICE void load_values(int half, int step) {
    const int row = half * 16 + lane % 8 + lane / 16 * 8, dim = (warp * kSumSteps + step) * 16 + lane / 8 % 2 * 8;
    load_matrices_transposed(values[half][step], &shared.loop.tile.keys[row][dim]);
  }

  DEVICE void load_values() {
#pragma unroll
    for (int i = 0; i < 2 * kSumSteps; ++i) load_values(i / kSumSteps, i % kSumSteps);
  }

  DEVICE void accumulate() {
    uint32_t shares[kOctets][4];
    Pack<float, 2> kept[kOctets];
    bool shrinks = !X_SKIP;
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      kept[octet] = load_shared<Pack<float, 2>>(&shared.loop.kept[octet * 8 + pair]);
      load_matrices(shares[octet], &shared.loop.shares[octet * 8 + lane % 8][lane / 8 * 8]);
      shrinks |= kept[octet].at[0] != 1.f || kept[octet].at[1] != 1.f;
    }
    if (!X_SKIP || lanes_where(shrinks))  // far into a list, a largest score seldom changes
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet)
#pragma unroll
        for (int i = 0; i < kSumSteps * 4; ++i) sums[octet][i / 4][i % 4] *= kept[octet].at[i % 2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int step = 0; step < kSumSteps; ++step) {
        if constexpr (!kLoadsValuesEarly) load_values(half, step);
#pragma unroll
        for (int octet = 0; octet < kOctets; ++octet)
          if (reads(octet)) multiply_add(sums[octet][step], values[half][step], shares[octet][half * 2], shares[octet][half * 2 + 1]);
      }
  }

  // The sums pass through shared memory, so that each head leaves as one contiguous run.
  DEVICE void write() {
    float sinks[kOctets];
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      sinks[octet] = a.splits == 1 && exists(octet, warp) ? sink_of(a, head_of(octet, warp)) : 0.f;
    if constexpr (kLoadsValuesEarly) barrier();
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
#pragma unroll
      for (int step = 0; step < kSumSteps; ++step)
#pragma unroll
        for (int i = 0; i < 4; ++i)
          store_shared(&shared.sums[octet * 8 + pair + i % 2][(warp * kSumSteps + step) * 16 + group + i / 2 * 8],
                       sums[octet][step][i]);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) weights[octet].total = warp_sum(weights[octet].total, lane);
    barrier();
    if (a.splits == 1) {
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet)
        if (exists(octet, warp)) write_result(octet, sinks[octet]);
    } else {
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet)
        if (exists(octet, warp)) write_split(octet);
    }
  }

  DEVICE Floats sum_of(int octet, int dim) const { return load_shared<Floats>(&shared.sums[octet * 8 + warp][dim]); }

  DEVICE void write_result(int octet, float sink) {
    const int64_t at = row_of(octet) * a.heads + head_of(octet, warp);
    const float factor = normaliser(sink, weights[octet]);
#pragma unroll
    for (int dim = 0; dim < kDim; dim += kLanes * 4) write_out(a, at, dim + lane * 4, sum_of(octet, dim + lane * 4), factor);
    if (lane == 0) write_lse(a, at, weights[octet]);
  }

  DEVICE void write_split(int octet) {
    const int64_t split = (row_of(octet) * a.heads + head_of(octet, warp)) * a.splits + block_z();
    if (lane == 0) store_global(a.weights + split * 2, weights[octet]);
    if (weights[octet].total == 0.f) return;
#pragma unroll
    for (int dim = 0; dim < kDim; dim += kLanes * 4)
      store_global(a.sums + split * kDim + dim + lane * 4, sum_of(octet, dim + lane * 4));
  }

  DEVICE void merge_if_last() {
    if (!is_last_to_finish(a, shared.is_last)) return;
#pragma unroll 1
    for (int octet = 0; octet < kOctets; ++octet)
      if (exists(octet, warp)) merge_head<kDim / 4 / kLanes, 8>(a, row_of(octet), head_of(octet, warp), 0, sink_of(a, head_of(octet, warp)));
  }
};

template <int kOctets>
KERNEL(kThreads, kBlocksPerSm) void attend(KERNEL_ARGUMENTS a) {
  auto& shared = *static_cast<Shared<kOctets>*>(shared_memory());
  auto* stages = reinterpret_cast<Staging*>(&shared.loop + 1);
  Block<kOctets> block{a, shared};
  wait_for_earlier_kernels();
  if (a.splits > 1 && !a.arrivals) let_the_next_kernel_launch();  // which is the merge
  const Lists lists{a};
  block.start_copy_of_queries();
  const int begin = uint32_t(lists.tiles * block_z()) / a.splits, end = uint32_t(lists.tiles * (block_z() + 1)) / a.splits;
  Pipeline pipeline{a, lists, stages, begin, end};

  pipeline.fill();
  wait_for_copies<kStages>();
  barrier();
  block.load_queries();
  barrier();
#pragma unroll 1
  for (int tile = begin; tile < end; ++tile) {
    block.readers = pipeline.take(tile, shared.loop.tile);
    barrier();
    block.scores();
    barrier();
    block.softmax();
    barrier();
    block.accumulate();
    if constexpr (!Block<kOctets>::kLoadsValuesEarly) barrier();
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
  if constexpr (kQueryRows > 1) error = launch(pair_rows, rows, segment_count(a), 1, kSegment, sizeof(Pairing), stream, a);
  if (!error) error = launch(attend<kOctets>, rows, groups, a.splits, kThreads, kSharedBytes<kOctets>, stream, a);
  if (!error && a.splits > 1 && !a.arrivals)
    error = launch(a.splits <= 4 ? merge<4> : a.splits <= 8 ? merge<8> : a.splits <= 16 ? merge<16> : merge<32>, a.rows, a.heads, 1, kMergeThreads, 0, stream, a);
  return error;
}

extern "C" const char* sparse_mla_decode(const Arguments* a, int heads_per_block, void* stream) {
  return run<kMostHeads>(*a, heads_per_block, stream);
}

extern "C" int shared_bytes(int heads_per_block) {
  const int octets = heads_per_block / 8 * kQueryRows;
  return octets == 1 ? kSharedBytes<1> : octets == 2 ? kSharedBytes<2> : kSharedBytes<4>;
}
