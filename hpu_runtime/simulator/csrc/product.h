// One matrix product, out = x @ w, and the way to compute it that works on any processor.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace hpu_simulator {

template <class Weight>
struct Product {
  const float* x;   // [rows, depth], contiguous
  const Weight* w;  // [depth, columns], with any strides
  float* out;       // [rows, columns], out_stride apart
  int64_t rows, columns, depth, depth_stride, column_stride, out_stride;

  // A tile that overhangs the last column repeats it.
  int64_t clamp(int64_t column) const { return std::min(column, columns - 1); }
};

// Each result is one sum, in order, so a row gets the same bits whatever rows come with it.
template <class Weight>
void multiply_portably(const Product<Weight>& p) {
  constexpr int64_t kWidth = 16;  // Fixed, so that the compiler keeps the sums in vector registers.
  std::vector<float> strip(p.depth * kWidth);
  for (int64_t column = 0; column < p.columns; column += kWidth) {
    const int64_t width = std::min(kWidth, p.columns - column);
    for (int64_t c = 0; c < width; ++c) {
      const Weight* w = p.w + (column + c) * p.column_stride;
      for (int64_t k = 0; k < p.depth; ++k) strip[k * kWidth + c] = w[k * p.depth_stride];
    }
    for (int64_t row = 0; row < p.rows; ++row) {
      float sums[kWidth] = {};
      for (int64_t k = 0; k < p.depth; ++k) {
        const float value = p.x[row * p.depth + k];
#pragma GCC unroll 16
        for (int64_t c = 0; c < kWidth; ++c) sums[c] += value * strip[k * kWidth + c];
      }
      std::copy_n(sums, width, p.out + row * p.out_stride + column);
    }
  }
}

}  // namespace hpu_simulator
