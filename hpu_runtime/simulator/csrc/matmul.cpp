// mm, addmm and their batched forms, which take most of a model's time. Sums are float32 whatever
// the operands are, and a row's result does not depend on the other rows.
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/arange.h>

#include "product.h"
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

template <class Weight>
void multiply(const Product<Weight>& product) {
#ifdef __x86_64__
  if (x86::is_supported()) return x86::multiply(product);
#endif
  multiply_portably(product);
}

template <class Weight>
Tensor multiply_by(const Tensor& a, const Tensor& b) {
  const int64_t batches = a.dim() == 3 ? a.size(0) : 1;
  const int64_t rows = a.size(-2), depth = a.size(-1), columns = b.size(-1);
  Tensor x = a.to(at::kFloat).contiguous();
  Tensor out = a.dim() == 3 ? x.new_empty({batches, rows, columns}) : x.new_empty({rows, columns});
  const int64_t parts = std::clamp<int64_t>(at::get_num_threads() / batches, 1, columns);
  for_each_task(batches * parts, [&](int64_t task) {
    const int64_t batch = task / parts, part = task % parts;
    const int64_t begin = columns * part / parts, end = columns * (part + 1) / parts;
    multiply<Weight>({
        .x = x.const_data_ptr<float>() + batch * rows * depth,
        .w = b.const_data_ptr<Weight>() + batch * b.stride(0) + begin * b.stride(-1),
        .out = out.data_ptr<float>() + batch * rows * columns + begin,
        .rows = rows,
        .columns = end - begin,
        .depth = depth,
        .depth_stride = b.stride(-2),
        .column_stride = b.stride(-1),
        .out_stride = columns,
    });
  });
  return out;
}

Tensor multiply_in_float32(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0) return a.to(at::kFloat).matmul(b.to(at::kFloat));
  if (b.scalar_type() == at::kFloat) return multiply_by<float>(a, b);
  if (b.scalar_type() == at::kHalf) return multiply_by<c10::Half>(a, b);
  return multiply_by<c10::BFloat16>(a, b);
}

bool can_multiply(const Tensor& a, const Tensor& b, int64_t rank) {
  return a.dim() == rank && b.dim() == rank && a.size(-1) == b.size(-2) &&
         (rank == 2 || a.size(0) == b.size(0)) && is_float(a.scalar_type()) &&
         is_float(b.scalar_type());
}

// Anything else, mistakes included, is left to torch's kernel.
bool is_plain_product(const Tensor& a, const Tensor& b, int64_t rank) {
  return can_multiply(a, b, rank) && a.scalar_type() == b.scalar_type();
}

template <int Rank>
void product_kernel(const c10::OperatorHandle& op, Stack* stack) {
  auto arguments = torch::jit::last(*stack, 2);
  const Tensor &a = arguments[0].toTensor(), &b = arguments[1].toTensor();
  if (!is_plain_product(a, b, Rank)) return run_cpu_kernel(op, stack);
  finish_call(stack, 2, multiply_in_float32(a, b).to(a.scalar_type()));
}

// A card writes the float32 sums of 16-bit operands to a float32 `out`, without rounding them.
template <int Rank>
void product_out_kernel(const c10::OperatorHandle& op, Stack* stack) {
  auto arguments = torch::jit::last(*stack, 3);
  const Tensor &a = arguments[0].toTensor(), &b = arguments[1].toTensor();
  Tensor out = arguments[2].toTensor();
  bool takes_result = out.scalar_type() == a.scalar_type() || out.scalar_type() == at::kFloat;
  if (!is_plain_product(a, b, Rank) || !takes_result) return run_cpu_kernel(op, stack);
  Tensor sums = multiply_in_float32(a, b);
  at::native::resize_output(out, sums.sizes());
  finish_call(stack, 3, out.copy_(sums));
}

template <int Rank>
void biased_product_kernel(const c10::OperatorHandle& op, Stack* stack) {
  auto arguments = torch::jit::last(*stack, 5);
  const Tensor& bias = arguments[0].toTensor();
  const Tensor &a = arguments[1].toTensor(), &b = arguments[2].toTensor();
  const at::Scalar beta = arguments[3].toScalar(), alpha = arguments[4].toScalar();
  if (!is_plain_product(a, b, Rank) || bias.scalar_type() != a.scalar_type()) {
    return run_cpu_kernel(op, stack);
  }
  Tensor sums = multiply_in_float32(a, b);
  if (!alpha.equal(1)) sums.mul_(alpha);
  // With a beta of 0, the bias may hold NaN.
  if (!beta.equal(0)) sums.add_(beta.equal(1) ? bias : bias.to(at::kFloat).mul(beta));
  finish_call(stack, 5, sums.to(a.scalar_type()));
}

HostKernels product_kernels() {
  return {
      {"aten::mm", product_kernel<2>},
      {"aten::mm.out", product_out_kernel<2>},
      {"aten::addmm", biased_product_kernel<2>},
      {"aten::bmm", product_kernel<3>},
      {"aten::bmm.out", product_out_kernel<3>},
      {"aten::baddbmm", biased_product_kernel<3>},
  };
}

// The same sums, for the kernels that are written in Python.
TORCH_LIBRARY_FRAGMENT(hpu_simulator, library) {
  library.def("float32_product(Tensor a, Tensor b) -> Tensor",
              torch::dispatch(DispatchKey::CPU, [](const Tensor& a, const Tensor& b) {
                TORCH_CHECK(can_multiply(a, b, 2) || can_multiply(a, b, 3), "Operands of ",
                            a.sizes(), " and ", b.sizes(), " cannot be multiplied");
                return multiply_in_float32(a, b);
              }));
}

}  // namespace hpu_simulator
