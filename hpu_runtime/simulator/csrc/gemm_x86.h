// out = x @ w.T on x86, reading `w` where it lies. BLAS libraries first repack it, which costs
// more than the product when x has as few rows as a decode step does.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <immintrin.h>

#include <algorithm>
#include <vector>

#define AVX2 __attribute__((target("avx2,fma,f16c")))
#define AVX512 __attribute__((target("avx512f")))
// The accumulators stay in registers only if the loops over them are unrolled.
#define UNROLL _Pragma("GCC unroll 8")

namespace hpu_simulator::x86 {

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

// A tile multiplies `Panels` adjacent panels of x, each [depth, 16], with some columns. Meanwhile
// it prefetches the weights of the next tile, at `next`.
constexpr int kPanelRows = 16;

struct Avx2Tile {
  // Sixteen rows by six columns fill twelve of the sixteen registers.
  static constexpr int kColumns = 6, kMostPanels = 1;
  static constexpr int64_t kCacheBytes = 320 << 10;

  template <int Panels>
  AVX2 static void run(const float* panel, const float* const* w, int64_t depth, const void* next,
                       float (&tile)[kColumns][kMostPanels * kPanelRows]) {
    __m256 low[kColumns], high[kColumns];
    UNROLL for (int c = 0; c < kColumns; ++c) low[c] = high[c] = _mm256_setzero_ps();
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; ++k) {
      __builtin_prefetch(static_cast<const float*>(next) + k * kColumns);
      __m256 x_low = load(panel + k * kPanelRows), x_high = load(panel + k * kPanelRows + 8);
      UNROLL for (int c = 0; c < kColumns; ++c) {
        __m256 weight = _mm256_set1_ps(w[c][k]);
        low[c] = _mm256_fmadd_ps(weight, x_low, low[c]);
        high[c] = _mm256_fmadd_ps(weight, x_high, high[c]);
      }
    }
    UNROLL for (int c = 0; c < kColumns; ++c) {
      _mm256_storeu_ps(tile[c], low[c]);
      _mm256_storeu_ps(tile[c] + 8, high[c]);
    }
  }
};

struct Avx512Tile {
  static constexpr int kColumns = 8, kMostPanels = 2;
  static constexpr int64_t kCacheBytes = 768 << 10;

  template <int Panels>
  AVX512 static void run(const float* panel, const float* const* w, int64_t depth,
                         const void* next, float (&tile)[kColumns][kMostPanels * kPanelRows]) {
    __m512 sums[Panels][kColumns], x[Panels];
    UNROLL for (int c = 0; c < kColumns; ++c) {
      UNROLL for (int n = 0; n < Panels; ++n) sums[n][c] = _mm512_setzero_ps();
    }
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; ++k) {
      __builtin_prefetch(static_cast<const float*>(next) + k * kColumns, 0, 2);
      UNROLL for (int n = 0; n < Panels; ++n) {
        x[n] = _mm512_loadu_ps(panel + (n * depth + k) * kPanelRows);
      }
      UNROLL for (int c = 0; c < kColumns; ++c) {
        __m512 weight = _mm512_set1_ps(w[c][k]);
        UNROLL for (int n = 0; n < Panels; ++n) {
          sums[n][c] = _mm512_fmadd_ps(weight, x[n], sums[n][c]);
        }
      }
    }
    UNROLL for (int c = 0; c < kColumns; ++c) {
      UNROLL for (int n = 0; n < Panels; ++n) {
        _mm512_storeu_ps(tile[c] + n * kPanelRows, sums[n][c]);
      }
    }
  }
};

inline const float* widen(const float* weights, int64_t, float*) { return weights; }

template <class Weight>
AVX2 const float* widen(const Weight* weights, int64_t depth, float* scratch) {
  int64_t k = 0;
  for (; k + 8 <= depth; k += 8) _mm256_storeu_ps(scratch + k, load(weights + k));
  for (; k < depth; ++k) scratch[k] = weights[k];
  return scratch;
}

// Bound by arithmetic. Transposes as many rows as the L2 cache holds, and streams `w` past them.
template <class Tile, class Weight>
void many_rows(const Product<Weight>& p) {
  struct alignas(64) PanelLine {
    float rows[kPanelRows];
  };
  constexpr int kTileRows = Tile::kMostPanels * kPanelRows;
  const int64_t panel_bytes = p.depth * sizeof(PanelLine);
  const int64_t most_panels = std::max<int64_t>(1, Tile::kCacheBytes / panel_bytes);
  std::vector<PanelLine> panels;
  std::vector<float> scratch(Tile::kColumns * p.depth);

  for (int64_t first = 0; first < p.rows; first += most_panels * kPanelRows) {
    const int64_t rows = std::min(most_panels * kPanelRows, p.rows - first);
    panels.assign((rows + kPanelRows - 1) / kPanelRows * p.depth, PanelLine{});
    for (int64_t row = 0; row < rows; ++row) {
      PanelLine* panel = &panels[row / kPanelRows * p.depth];
      const float* x = p.x + (first + row) * p.depth;
      for (int64_t k = 0; k < p.depth; ++k) panel[k].rows[row % kPanelRows] = x[k];
    }
    for (int64_t column = 0; column < p.columns; column += Tile::kColumns) {
      const float* w[Tile::kColumns];
      for (int c = 0; c < Tile::kColumns; ++c) {
        w[c] = widen(p.w + p.clamp(column + c) * p.w_stride, p.depth, &scratch[c * p.depth]);
      }
      const Weight* next = p.w + p.clamp(column + Tile::kColumns) * p.w_stride;
      for (int64_t row = 0; row < rows; row += kTileRows) {
        float tile[Tile::kColumns][kTileRows];
        auto run = rows - row > kPanelRows ? Tile::template run<Tile::kMostPanels>
                                           : Tile::template run<1>;
        run(panels[row / kPanelRows * p.depth].rows, w, p.depth, next, tile);
        for (int r = 0; r < std::min<int64_t>(kTileRows, rows - row); ++r) {
          float* out = p.out + (first + row + r) * p.out_stride;
          UNROLL for (int c = 0; c < Tile::kColumns; ++c) out[p.clamp(column + c)] = tile[c][r];
        }
      }
    }
  }
}

template <class Weight>
void multiply(const Product<Weight>& product) {
  static const bool has_avx512 = __builtin_cpu_supports("avx512f");
  if (product.rows <= 9) return few_rows(product);
  has_avx512 ? many_rows<Avx512Tile>(product) : many_rows<Avx2Tile>(product);
}

}  // namespace hpu_simulator::x86

#undef AVX2
#undef AVX512
#undef UNROLL
