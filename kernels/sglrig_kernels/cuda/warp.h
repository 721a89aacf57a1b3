// Reductions over a warp's lanes.
#pragma once
#include "arguments.h"

DEVICE float warp_max(float value, int lane) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) value = fmaxf(value, shuffle(value, lane ^ step));
  return value;
}

template <class T>
DEVICE T warp_sum(T value, int lane) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) value += shuffle(value, lane ^ step);
  return value;
}

// The sum over this lane and those before it.
DEVICE int warp_prefix_sum(int value, int lane) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) {
    const int earlier = shuffle(value, (lane - step) & (kLanes - 1));
    if (lane >= step) value += earlier;
  }
  return value;
}
