// The end of the softmax: the sink, the division and the LSE, directly or over a row's splits.
#pragma once
#include "arguments.h"
#include "warp.h"

constexpr int kMergeThreads = kDim / 4;

DEVICE float sink_of(const Arguments& a, int head) { return a.sink ? load_global<float>(a.sink + head) : -INFINITY; }

DEVICE float normaliser(float sink, Weight weight) {
  return weight.total == 0.f ? 0.f : 1.f / (weight.total + two_to(sink * kLog2E - weight.most));
}

DEVICE void write_lse(const Arguments& a, int64_t at, Weight weight) {
  store_global(a.lse + at, weight.total == 0.f ? INFINITY : (weight.most + log2f(weight.total)) / kLog2E);
}

DEVICE void write_out(const Arguments& a, int64_t at, int dim, Floats sum, float factor) {
  const Pack<uint32_t, 2> values = {
      {to_bf16x2(sum.at[0] * factor, sum.at[1] * factor), to_bf16x2(sum.at[2] * factor, sum.at[3] * factor)}};
  store_global(a.out + at * kDim + dim, values);
}

// A warp merges kSteps x 128 dims of one head, from up to kAtOnce splits. It adds the splits in their order, so a result is repeatable.
template <int kSteps, int kAtOnce>
DEVICE void merge_head(const Arguments& a, int64_t row, int head, int first_dim, float sink) {
  const int lane = thread_index() % kLanes, dim = first_dim + lane * 4;
  const int64_t at = row * a.heads + head, first = at * a.splits;

  // The sums are loaded beside the weights, although those may say that a split has written none.
  Weight own;
  if (lane < a.splits) own = load_global<Weight>(a.weights + (first + lane) * 2);
  Floats parts[kAtOnce][kSteps] = {};
#pragma unroll
  for (int i = 0; i < kAtOnce * kSteps; ++i)
    if (i / kSteps < a.splits)
      parts[i / kSteps][i % kSteps] = load_global<Floats>(a.sums + (first + i / kSteps) * kDim + dim + i % kSteps * kLanes * 4);

  const float most = warp_max(own.most);
  const float own_share = own.total == 0.f ? 0.f : two_to(own.most - most);
  const Weight whole = {most, warp_sum(own.total * own_share, lane)};
  Floats sums[kSteps] = {};
#pragma unroll
  for (int i = 0; i < kAtOnce; ++i) {
    const float share = shuffle(own_share, i);
#pragma unroll
    for (int j = 0; j < kSteps * 4; ++j)
      if (share != 0.f) sums[j / 4].at[j % 4] += share * parts[i][j / 4].at[j % 4];
  }
  const float factor = normaliser(sink, whole);
#pragma unroll
  for (int step = 0; step < kSteps; ++step) write_out(a, at, dim + step * kLanes * 4, sums[step], factor);
  if (dim == 0) write_lse(a, at, whole);
}

// The second launch: one block for each row and head.
template <int kMostSplits>
KERNEL(kMergeThreads, 1) void merge(KERNEL_ARGUMENTS a) {
  wait_for_earlier_kernels();
  const float sink = sink_of(a, block_y());
  merge_head<1, kMostSplits>(a, block_x(), block_y(), thread_index() / kLanes * kLanes * 4, sink);
}

// Whether all other splits of this block's heads have been written. No block waits for another.
DEVICE bool is_last_to_finish(const Arguments& a, int32_t& shared_flag) {
  fence();
  barrier();
  uint32_t* counter = a.arrivals + block_x() * grid_y() + block_y();
  if (thread_index() == 0) store_shared<int32_t>(&shared_flag, arrive(counter, a.splits));
  barrier();
  if (!load_shared<int32_t>(&shared_flag)) return false;
  fence();  // this SM's L1 may hold an older copy of what the others wrote
  return true;
}
