// out = x @ w.T on AVX2, reading `w` where it lies. BLAS libraries first repack it, which costs
// more than the product when x has as few rows as a decode step does.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <immintrin.h>

#include <algorithm>
#include <vector>

#define AVX2 __attribute__((target("avx2,fma,f16c")))
// The accumulators stay in registers only if the loops over them are unrolled.
#define UNROLL _Pragma("GCC unroll 8")

namespace hpu_simulator::avx2 {

template <class Weight>
struct Product {
  const float* x;   // [rows, depth], contiguous
  const Weight* w;  // [columns, depth], w_stride apart
  float* out;       // [rows, columns], out_stride apart
  int64_t rows, columns, depth, w_stride, out_stride;

  // A tile that overhangs the last column repeats it.
  int64_t clamp(int64_t column) const { return std::min(column, columns - 1); }
};

AVX2 inline __m256 load(const float* p) { return _mm256_loadu_ps(p); }
AVX2 inline __m256 load(const c10::Half* p) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
}
AVX2 inline __m256 load(const c10::BFloat16* p) {
  __m256i bits = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
  return _mm256_castsi256_ps(_mm256_slli_epi32(bits, 16));
}

AVX2 inline __m128 horizontal_sums(__m256 a, __m256 b, __m256 c, __m256 d) {
  __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
  return _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1));
}

// The dot products of `Rows` rows with four columns, `spacing` apart.
template <int Rows, class Weight>
AVX2 void dot_tile(const Product<Weight>& p, int64_t row, int64_t column, int64_t spacing) {
  const float* x = p.x + row * p.depth;
  const Weight* w[4];
  __m256 sums[Rows][4];
  UNROLL for (int c = 0; c < 4; ++c) {
    w[c] = p.w + p.clamp(column + c * spacing) * p.w_stride;
    UNROLL for (int r = 0; r < Rows; ++r) sums[r][c] = _mm256_setzero_ps();
  }
  const int64_t whole = p.depth / 8 * 8;
  for (int64_t k = 0; k < whole; k += 8) {
    UNROLL for (int c = 0; c < 4; ++c) {
      __m256 weights = load(w[c] + k);
      UNROLL for (int r = 0; r < Rows; ++r) {
        sums[r][c] = _mm256_fmadd_ps(load(x + r * p.depth + k), weights, sums[r][c]);
      }
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    __m128 totals = horizontal_sums(sums[r][0], sums[r][1], sums[r][2], sums[r][3]);
    UNROLL for (int c = 0; c < 4; ++c) {
      float total = totals[c];
      for (int64_t k = whole; k < p.depth; ++k) total += x[r * p.depth + k] * float(w[c][k]);
      p.out[(row + r) * p.out_stride + p.clamp(column + c * spacing)] = total;
    }
  }
}

// Bound by memory, which serves four distant streams much faster than one.
template <class Weight>
void few_rows(const Product<Weight>& p) {
  const int64_t spacing = (p.columns + 3) / 4;
  for (int64_t column = 0; column < spacing; ++column) {
    int64_t row = 0;
    for (; row + 3 <= p.rows; row += 3) dot_tile<3>(p, row, column, spacing);
    if (p.rows - row == 2) dot_tile<2>(p, row, column, spacing);
    if (p.rows - row == 1) dot_tile<1>(p, row, column, spacing);
  }
}

// Sixteen rows by six columns fill twelve of the sixteen registers.
constexpr int kPanelRows = 16, kTileColumns = 6;

// `panel` is [depth, 16]. Meanwhile the weights of the next tile, at `next`, are prefetched.
AVX2 inline void panel_tile(const float* panel, const float* const* w, int64_t depth,
                            const void* next, float (&tile)[kTileColumns][kPanelRows]) {
  __m256 low[kTileColumns], high[kTileColumns];
  UNROLL for (int c = 0; c < kTileColumns; ++c) low[c] = high[c] = _mm256_setzero_ps();
  _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; ++k) {
    __builtin_prefetch(static_cast<const float*>(next) + k * kTileColumns);
    __m256 x_low = load(panel + k * kPanelRows), x_high = load(panel + k * kPanelRows + 8);
    UNROLL for (int c = 0; c < kTileColumns; ++c) {
      __m256 weight = _mm256_set1_ps(w[c][k]);
      low[c] = _mm256_fmadd_ps(weight, x_low, low[c]);
      high[c] = _mm256_fmadd_ps(weight, x_high, high[c]);
    }
  }
  UNROLL for (int c = 0; c < kTileColumns; ++c) {
    _mm256_storeu_ps(tile[c], low[c]);
    _mm256_storeu_ps(tile[c] + 8, high[c]);
  }
}

inline const float* widen(const float* weights, int64_t, float*) { return weights; }

template <class Weight>
AVX2 const float* widen(const Weight* weights, int64_t depth, float* scratch) {
  int64_t k = 0;
  for (; k + 8 <= depth; k += 8) _mm256_storeu_ps(scratch + k, load(weights + k));
  for (; k < depth; ++k) scratch[k] = weights[k];
  return scratch;
}

// Bound by arithmetic. Transposes as many rows as the L2 cache holds, and streams `w` past them.
template <class Weight>
void many_rows(const Product<Weight>& p) {
  struct alignas(64) PanelLine {
    float rows[kPanelRows];
  };
  constexpr int64_t kCacheBytes = 320 << 10;
  const int64_t most_panels = std::max<int64_t>(1, kCacheBytes / (p.depth * sizeof(PanelLine)));
  std::vector<PanelLine> panels;
  std::vector<float> scratch(kTileColumns * p.depth);

  for (int64_t first = 0; first < p.rows; first += most_panels * kPanelRows) {
    const int64_t rows = std::min(most_panels * kPanelRows, p.rows - first);
    panels.assign((rows + kPanelRows - 1) / kPanelRows * p.depth, PanelLine{});
    for (int64_t row = 0; row < rows; ++row) {
      PanelLine* panel = &panels[row / kPanelRows * p.depth];
      const float* x = p.x + (first + row) * p.depth;
      for (int64_t k = 0; k < p.depth; ++k) panel[k].rows[row % kPanelRows] = x[k];
    }
    for (int64_t column = 0; column < p.columns; column += kTileColumns) {
      const float* w[kTileColumns];
      for (int c = 0; c < kTileColumns; ++c) {
        w[c] = widen(p.w + p.clamp(column + c) * p.w_stride, p.depth, &scratch[c * p.depth]);
      }
      const Weight* next = p.w + p.clamp(column + kTileColumns) * p.w_stride;
      for (int64_t row = 0; row < rows; row += kPanelRows) {
        float tile[kTileColumns][kPanelRows];
        panel_tile(panels[row / kPanelRows * p.depth].rows, w, p.depth, next, tile);
        for (int r = 0; r < std::min<int64_t>(kPanelRows, rows - row); ++r) {
          float* out = p.out + (first + row + r) * p.out_stride;
          UNROLL for (int c = 0; c < kTileColumns; ++c) out[p.clamp(column + c)] = tile[c][r];
        }
      }
    }
  }
}

template <class Weight>
void multiply(const Product<Weight>& product) {
  product.rows <= 9 ? few_rows(product) : many_rows(product);
}

}  // namespace hpu_simulator::avx2

#undef AVX2
#undef UNROLL
