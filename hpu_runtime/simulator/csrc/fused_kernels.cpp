// The ops beneath FusedRMSNorm and apply_rotary_pos_emb. Every layer runs each twice a step, which
// is too often for Python. kernels/layers.py has their schemas.
#include <ATen/ExpandUtils.h>

#include <cmath>

#include "simulator.h"

namespace hpu_simulator {

Tensor dense_floats(const Tensor& tensor) { return tensor.to(at::kFloat).contiguous(); }

std::tuple<Tensor, Tensor> rms_norm(const Tensor& data_in, const Tensor& gamma, double epsilon) {
  TORCH_CHECK(data_in.dim() >= 2 && data_in.dim() <= 5, "FusedRMSNorm takes ranks 2 to 5, not ",
              data_in.dim());
  TORCH_CHECK(!strict || data_in.dim() > 2, "FusedRMSNorm takes ranks 3 to 5 in Habana's tests, "
              "and this input has rank 2.", kStrictNote);
  TORCH_CHECK(is_float(data_in.scalar_type()) && is_float(gamma.scalar_type()),
              "FusedRMSNorm takes float32, bfloat16 or float16, not ", data_in.scalar_type(),
              " and ", gamma.scalar_type());
  const int64_t width = data_in.size(-1);
  TORCH_CHECK(gamma.dim() == 1 && gamma.size(0) == width, "FusedRMSNorm's gamma must be [", width,
              "], not ", gamma.sizes());

  Tensor input = dense_floats(data_in), weights = dense_floats(gamma);
  at::DimVector per_row(input.sizes());
  per_row.back() = 1;
  Tensor output = input.new_empty(input.sizes()), inverse_rms = input.new_empty(per_row);
  const float* weight = weights.const_data_ptr<float>();
  for (int64_t row = 0; row < inverse_rms.numel(); ++row) {
    const float* x = input.const_data_ptr<float>() + row * width;
    float* y = output.data_ptr<float>() + row * width;
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += x[i] * x[i];
    const float scale = 1 / std::sqrt(squares / width + epsilon);
    for (int64_t i = 0; i < width; ++i) y[i] = x[i] * scale * weight[i];
    inverse_rms.data_ptr<float>()[row] = scale;
  }
  return {output.to(c10::promoteTypes(data_in.scalar_type(), gamma.scalar_type())), inverse_rms};
}

// The part of a contiguous `table` that broadcasts to the `row`th row of a tensor of `sizes`.
const float* broadcast_row(const Tensor& table, at::IntArrayRef sizes, int64_t row) {
  int64_t offset = 0;
  for (int64_t axis = -2; axis >= -table.dim(); --axis) {
    const int64_t size = sizes[sizes.size() + axis];
    if (table.size(axis) != 1) offset += row % size * table.stride(axis);
    row /= size;
  }
  return table.const_data_ptr<float>() + offset;
}

// Rounds each product to the dtype, as the plain formula does. Intel's tests hold a card closer to
// that formula than rounding only the sum would come.
template <class Dtype>
void rotate_row(const float* x, const float* s, const float* c, float* y, int64_t half,
                bool pairwise) {
  const auto product = [](float a, float b) { return static_cast<float>(Dtype(a * b)); };
  // Blockwise pairs element i with i + half; pairwise pairs neighbours.
  const int64_t step = pairwise ? 2 : 1, gap = pairwise ? 1 : half;
  for (int64_t pair = 0; pair < half; ++pair) {
    const int64_t i = pair * step, j = i + gap;
    y[i] = product(x[i], c[i]) - product(x[j], s[i]);
    y[j] = product(x[j], c[j]) + product(x[i], s[j]);
  }
}

// With position_ids, `[batch, tokens]`, a table has a row for each position, and `p` is
// `[batch, heads, tokens, width]`. An offset skips that many of the table's columns.
Tensor rows_for(const Tensor& p, Tensor table, const std::optional<Tensor>& position_ids,
                int64_t offset) {
  if (offset != 0) table = table.slice(-1, offset, offset + p.size(-1));
  if (!position_ids || !position_ids->defined()) return table;
  TORCH_CHECK(p.dim() == 4 && position_ids->dim() == 2 && table.dim() >= 2 &&
                  table.numel() == table.size(-2) * table.size(-1),
              "With position_ids of [batch, tokens], the rotary op takes an input of rank 4, and "
              "cos and sin of [positions, width]. Got ", position_ids->sizes(), ", ", p.sizes(),
              " and ", table.sizes());
  return table.flatten(0, -2)
      .index_select(0, position_ids->flatten())
      .view({position_ids->size(0), 1, position_ids->size(1), table.size(-1)});
}

Tensor rotary_pos_embedding(const Tensor& p, const Tensor& sin_table, const Tensor& cos_table,
                            const std::optional<Tensor>& position_ids, int64_t offset,
                            int64_t mode) {
  const Tensor sin = rows_for(p, sin_table, position_ids, offset);
  const Tensor cos = rows_for(p, cos_table, position_ids, offset);
  TORCH_CHECK(mode == 0 || mode == 1, "The rotary mode must be 0 or 1, not ", mode);
  TORCH_CHECK(is_float(p.scalar_type()) && sin.dtype() == p.dtype() && cos.dtype() == p.dtype(),
              "The rotary op takes one dtype, of float32, bfloat16 and float16");
  const int64_t width = p.size(-1), half = width / 2;
  TORCH_CHECK(width > 0 && width % 2 == 0 && sin.sizes() == cos.sizes() && sin.size(-1) == width &&
                  at::is_expandable_to(sin.sizes(), p.sizes()),
              "cos and sin must have the input's width, which is even, and broadcast to it. Got ",
              cos.sizes(), " and ", sin.sizes(), " for ", p.sizes());

  Tensor input = dense_floats(p), sines = dense_floats(sin), cosines = dense_floats(cos);
  Tensor output = input.new_empty(input.sizes());
  const auto rotate = p.scalar_type() == at::kFloat  ? rotate_row<float>
                      : p.scalar_type() == at::kHalf ? rotate_row<c10::Half>
                                                     : rotate_row<c10::BFloat16>;
  for (int64_t row = 0; row < input.numel() / width; ++row) {
    rotate(input.const_data_ptr<float>() + row * width, broadcast_row(sines, p.sizes(), row),
           broadcast_row(cosines, p.sizes(), row), output.data_ptr<float>() + row * width, half,
           mode == 1);
  }
  return output.to(p.scalar_type());
}

TORCH_LIBRARY_IMPL(hpu_host, CPU, library) {
  library.impl("rms_norm", rms_norm);
  library.impl("rotary_pos_embedding", rotary_pos_embedding);
}

}  // namespace hpu_simulator
