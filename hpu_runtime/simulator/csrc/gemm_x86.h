// Matrix products on x86. In every kernel a result is one chain of fused multiply-adds, in order,
// so a row gets the same bits whatever rows come with it. BLAS libraries choose the order by the
// shape, and first repack `w`, which costs more than a decode step's product.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <immintrin.h>

#include <algorithm>
#include <vector>

#include "product.h"

#define AVX2 __attribute__((target("avx2,fma,f16c")))
#define AVX512 __attribute__((target("avx512f")))
// The accumulators stay in registers only if the loops over them are unrolled.
#define UNROLL _Pragma("GCC unroll 8")

namespace hpu_simulator::x86 {

AVX2 inline __m256 load(const float* p) { return _mm256_loadu_ps(p); }
AVX2 inline __m256 load(const c10::Half* p) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
}
AVX2 inline __m256 load(const c10::BFloat16* p) {
  __m256i bits = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
  return _mm256_castsi256_ps(_mm256_slli_epi32(bits, 16));
}

// Four weights from each of two columns.
AVX2 inline __m256 load(const float* a, const float* b) { return _mm256_loadu2_m128(b, a); }
template <class Weight>
AVX2 inline __m256 load(const Weight* a, const Weight* b) {
  __m128i both = _mm_unpacklo_epi64(_mm_loadu_si64(a), _mm_loadu_si64(b));
  return load(reinterpret_cast<const Weight*>(&both));
}

// The products of `Rows` rows with eight columns, `spacing` apart, transposed as they are read.
template <int Rows, class Weight>
AVX2 void column_tile(const Product<Weight>& p, int64_t column, int64_t spacing) {
  const Weight* w[8];
  __m256 sums[Rows];
  UNROLL for (int c = 0; c < 8; ++c) w[c] = p.w + p.clamp(column + c * spacing) * p.column_stride;
  UNROLL for (int r = 0; r < Rows; ++r) sums[r] = _mm256_setzero_ps();
  const auto add = [&](int64_t k, __m256 weights) AVX2 {
    UNROLL for (int r = 0; r < Rows; ++r) {
      sums[r] = _mm256_fmadd_ps(_mm256_set1_ps(p.x[r * p.depth + k]), weights, sums[r]);
    }
  };
  int64_t k = 0;
  for (; k + 4 <= p.depth; k += 4) {
    __builtin_prefetch(w[k / 4 % 8] + k + 96);
    __builtin_prefetch(w[(k / 4 + 4) % 8] + k + 96);
    __m256 a = load(w[0] + k, w[4] + k), b = load(w[1] + k, w[5] + k);
    __m256 c = load(w[2] + k, w[6] + k), d = load(w[3] + k, w[7] + k);
    __m256 ab = _mm256_unpacklo_ps(a, b), cd = _mm256_unpacklo_ps(c, d);
    add(k, _mm256_shuffle_ps(ab, cd, 0x44));
    add(k + 1, _mm256_shuffle_ps(ab, cd, 0xee));
    ab = _mm256_unpackhi_ps(a, b), cd = _mm256_unpackhi_ps(c, d);
    add(k + 2, _mm256_shuffle_ps(ab, cd, 0x44));
    add(k + 3, _mm256_shuffle_ps(ab, cd, 0xee));
  }
  for (; k < p.depth; ++k) {
    add(k, _mm256_setr_ps(w[0][k], w[1][k], w[2][k], w[3][k], w[4][k], w[5][k], w[6][k], w[7][k]));
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    float* out = p.out + r * p.out_stride;
    UNROLL for (int c = 0; c < 8; ++c) out[p.clamp(column + c * spacing)] = sums[r][c];
  }
}

constexpr int kFewRows = 8;

// Bound by memory, which serves several distant streams much faster than one.
template <class Weight>
void few_rows(const Product<Weight>& p) {
  static constexpr decltype(&column_tile<1, Weight>) tiles[kFewRows] = {
      column_tile<1>, column_tile<2>, column_tile<3>, column_tile<4>,
      column_tile<5>, column_tile<6>, column_tile<7>, column_tile<8>};
  const int64_t spacing = (p.columns + 7) / 8;
  for (int64_t column = 0; column < spacing; ++column) tiles[p.rows - 1](p, column, spacing);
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
        w[c] = widen(p.w + p.clamp(column + c) * p.column_stride, p.depth, &scratch[c * p.depth]);
      }
      const Weight* next = p.w + p.clamp(column + Tile::kColumns) * p.column_stride;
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

// Six rows by sixteen columns fill twelve of the sixteen registers.
constexpr int kStripRows = 6, kStripColumns = 16;

// The products of `Rows` rows with a strip of `w`.
template <int Rows>
AVX2 void strip_tile(const float* x, const float* strip, int64_t strip_stride, int64_t depth,
                     float* out, int64_t out_stride, int64_t width) {
  __m256 low[Rows], high[Rows];
  UNROLL for (int r = 0; r < Rows; ++r) low[r] = high[r] = _mm256_setzero_ps();
  for (int64_t k = 0; k < depth; ++k, strip += strip_stride) {
    __m256 w_low = load(strip), w_high = load(strip + 8);
    UNROLL for (int r = 0; r < Rows; ++r) {
      __m256 value = _mm256_set1_ps(x[r * depth + k]);
      low[r] = _mm256_fmadd_ps(value, w_low, low[r]);
      high[r] = _mm256_fmadd_ps(value, w_high, high[r]);
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    float partial[kStripColumns];
    float* sums = width == kStripColumns ? out + r * out_stride : partial;
    _mm256_storeu_ps(sums, low[r]);
    _mm256_storeu_ps(sums + 8, high[r]);
    if (sums == partial) std::copy_n(partial, width, out + r * out_stride);
  }
}

template <class Weight>
AVX2 void pack_strip(const Product<Weight>& p, int64_t column, int64_t width, float* strip) {
  for (int64_t k = 0; k < p.depth; ++k, strip += kStripColumns) {
    const Weight* w = p.w + k * p.depth_stride + column * p.column_stride;
    if (width == kStripColumns && p.column_stride == 1) {
      __builtin_prefetch(w + 2 * kStripColumns, 0, 2);
      _mm256_storeu_ps(strip, load(w));
      _mm256_storeu_ps(strip + 8, load(w + 8));
    } else {
      for (int64_t c = 0; c < width; ++c) strip[c] = w[c * p.column_stride];
    }
  }
}

// For a `w` whose columns are not contiguous.
template <class Weight>
void by_strips(const Product<Weight>& p) {
  static constexpr decltype(&strip_tile<1>) tiles[kStripRows] = {
      strip_tile<1>, strip_tile<2>, strip_tile<3>, strip_tile<4>, strip_tile<5>, strip_tile<6>};
  const bool read_in_place =
      std::is_same_v<Weight, float> && p.column_stride == 1 && p.rows <= kStripRows;
  // As many rows as the L2 cache holds meet each strip.
  const int64_t group =
      std::max<int64_t>(1, Avx2Tile::kCacheBytes / 4 / p.depth / kStripRows) * kStripRows;
  std::vector<float> packed;
  for (int64_t first = 0; first < p.rows; first += group) {
    for (int64_t column = 0; column < p.columns; column += kStripColumns) {
      const int64_t width = std::min<int64_t>(kStripColumns, p.columns - column);
      const bool in_place = read_in_place && width == kStripColumns;
      if (!in_place) {
        packed.resize(p.depth * kStripColumns);
        pack_strip(p, column, width, packed.data());
      }
      const float* strip = in_place ? reinterpret_cast<const float*>(p.w) + column : packed.data();
      for (int64_t row = first; row < std::min(first + group, p.rows); row += kStripRows) {
        tiles[std::min<int64_t>(kStripRows, p.rows - row) - 1](
            p.x + row * p.depth, strip, in_place ? p.depth_stride : kStripColumns, p.depth,
            p.out + row * p.out_stride + column, p.out_stride, width);
      }
    }
  }
}

inline bool is_supported() {
  static const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  return has_avx2;
}

template <class Weight>
void multiply(const Product<Weight>& product) {
  static const bool has_avx512 = __builtin_cpu_supports("avx512f");
  if (product.depth_stride != 1) return by_strips(product);
  if (product.rows <= kFewRows) return few_rows(product);
  has_avx512 ? many_rows<Avx512Tile>(product) : many_rows<Avx2Tile>(product);
}

}  // namespace hpu_simulator::x86

#undef AVX2
#undef AVX512
#undef UNROLL
