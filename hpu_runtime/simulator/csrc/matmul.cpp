// mm, addmm and bmm, which take most of a model's time. Sums are float32 whatever the operands are.
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>

#include "simulator.h"

#ifdef __x86_64__
#include "gemm_x86.h"
#endif

namespace hpu_simulator {

// at::parallel_for is serial unless we link an OpenMP of our own. An iterator uses torch's.
void for_each_task(int64_t tasks, c10::function_ref<void(int64_t)> run) {
  if (tasks == 1 || at::get_num_threads() == 1) {
    for (int64_t task = 0; task < tasks; ++task) run(task);
    return;
  }
  Tensor numbers = at::arange(tasks, at::TensorOptions(at::kLong));
  auto loop = [&](char** data, const int64_t* strides, int64_t count) {
    for (int64_t i = 0; i < count; ++i) run(*reinterpret_cast<int64_t*>(data[0] + i * strides[0]));
  };
  at::TensorIteratorConfig().add_input(numbers).build().for_each(loop, /*grain_size=*/1);
}

#ifdef __x86_64__
template <class Weight>
Tensor multiply_x86(const Tensor& a, const Tensor& b) {
  const int64_t batches = a.dim() == 3 ? a.size(0) : 1;
  const int64_t rows = a.size(-2), depth = a.size(-1), columns = b.size(-1);
  Tensor x = a.to(at::kFloat).contiguous();
  Tensor out = a.dim() == 3 ? x.new_empty({batches, rows, columns}) : x.new_empty({rows, columns});
  const int64_t parts = std::clamp<int64_t>(at::get_num_threads() / batches, 1, columns);
  for_each_task(batches * parts, [&](int64_t task) {
    const int64_t batch = task / parts, part = task % parts;
    const int64_t begin = columns * part / parts, end = columns * (part + 1) / parts;
    x86::multiply<Weight>({
        .x = x.const_data_ptr<float>() + batch * rows * depth,
        .w = b.const_data_ptr<Weight>() + batch * b.stride(0) + begin * b.stride(-1),
        .out = out.data_ptr<float>() + batch * rows * columns + begin,
        .rows = rows,
        .columns = end - begin,
        .depth = depth,
        .w_stride = b.stride(-1),
        .out_stride = columns,
    });
  });
  return out;
}
#endif

Tensor multiply_in_float32(const Tensor& a, const Tensor& b) {
#ifdef __x86_64__
  static const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  static const bool has_avx512 = __builtin_cpu_supports("avx512f");
  // With AVX-512, BLAS earns its repacking back over enough rows.
  if (has_avx2 && b.stride(-2) == 1 && !(has_avx512 && a.size(-2) > 64)) {
    if (b.scalar_type() == at::kFloat) return multiply_x86<float>(a, b);
    if (b.scalar_type() == at::kHalf) return multiply_x86<c10::Half>(a, b);
    return multiply_x86<c10::BFloat16>(a, b);
  }
#endif
  return a.to(at::kFloat).matmul(b.to(at::kFloat));
}

// Anything else, mistakes included, is left to torch's kernel.
bool is_plain_product(const Tensor& a, const Tensor& b, int64_t rank) {
  return a.dim() == rank && b.dim() == rank && a.size(-1) == b.size(-2) &&
         (rank == 2 || a.size(0) == b.size(0)) && a.numel() > 0 && b.numel() > 0 &&
         a.scalar_type() == b.scalar_type() && is_float(a.scalar_type());
}

void product_kernel(const c10::OperatorHandle& op, Stack* stack, int64_t rank) {
  auto arguments = torch::jit::last(*stack, 2);
  const Tensor &a = arguments[0].toTensor(), &b = arguments[1].toTensor();
  if (!is_plain_product(a, b, rank)) return run_cpu_kernel(op, stack);
  Tensor result = multiply_in_float32(a, b).to(a.scalar_type());
  torch::jit::drop(*stack, 2);
  stack->push_back(std::move(result));
}

void mm_kernel(const c10::OperatorHandle& op, Stack* stack) { product_kernel(op, stack, 2); }

void bmm_kernel(const c10::OperatorHandle& op, Stack* stack) { product_kernel(op, stack, 3); }

void addmm_kernel(const c10::OperatorHandle& op, Stack* stack) {
  auto arguments = torch::jit::last(*stack, 5);
  const Tensor& bias = arguments[0].toTensor();
  const Tensor &a = arguments[1].toTensor(), &b = arguments[2].toTensor();
  bool is_linear = is_plain_product(a, b, 2) && bias.scalar_type() == a.scalar_type() &&
                   bias.sizes() == b.sizes().slice(1) && arguments[3].toScalar().equal(1) &&
                   arguments[4].toScalar().equal(1);
  if (!is_linear) return run_cpu_kernel(op, stack);
  Tensor result = multiply_in_float32(a, b).add_(bias).to(a.scalar_type());
  torch::jit::drop(*stack, 5);
  stack->push_back(std::move(result));
}

}  // namespace hpu_simulator
