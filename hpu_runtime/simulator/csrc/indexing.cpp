// Ops that take indices. Code that runs on cards pads them with -1, which torch's CPU refuses.
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>

#include "simulator.h"

namespace hpu_simulator {

// Whether a card wraps, clamps or skips a negative index is not known, so strict mode refuses it.
void wrap_negative_indices(const c10::OperatorHandle& op, Stack* stack) {
  c10::IValue* arguments = &*(stack->end() - op.schema().arguments().size());
  const Tensor &self = arguments[0].toTensor(), &index = arguments[2].toTensor();
  if (self.dim() == 0 || range_of(index).first >= 0) return;
  TORCH_CHECK_INDEX(!strict, op.schema().name(), " got the index ", range_of(index).first,
                    ", which is out of range. A card raises nothing for a negative index, but "
                    "which element it takes is not known.", kStrictNote);
  const int64_t size = self.size(arguments[1].toInt());
  // BERT clears a bit of each token id, so its padding is looked up at about minus a billion.
  const std::string& name = op.schema().name();
  const bool only_reads = name == "aten::index_select" || name == "aten::gather";
  Tensor wrapped = only_reads && size > 0 ? index.remainder(size) : index.add(size);
  arguments[2] = at::where(index.lt(0), wrapped, index);
}

// A gather of 9.7 GB has hung cards, and 512 MiB is the most that is known to work.
void check_gather_size(const c10::OperatorHandle& op, const Stack& stack) {
  constexpr int64_t kLargestBytes = 512 << 20;
  if (!strict || op.schema().name() != "aten::index_select") return;
  auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  const Tensor& self = arguments[0].toTensor();
  if (self.dim() == 0 || self.numel() == 0) return;
  const int64_t row = self.numel() / self.size(arguments[1].toInt()) * self.element_size();
  const int64_t bytes = row * arguments[2].toTensor().numel();
  TORCH_CHECK(bytes <= kLargestBytes, "index_select gathers ", bytes, " bytes at once, which can "
              "hang a card. Gather at most 512 MiB a call.", kStrictNote);
}

void indexed_kernel(const c10::OperatorHandle& op, Stack* stack) {
  wrap_negative_indices(op, stack);
  check_gather_size(op, *stack);
  check_int32_sum(op, *stack);
  run_cpu_kernel(op, stack);
}

// torch's kernel has no FP8, so that is copied as bytes.
void index_copy_kernel(const c10::OperatorHandle& op, Stack* stack) {
  wrap_negative_indices(op, stack);
  const size_t count = op.schema().arguments().size();
  c10::IValue* arguments = &*(stack->end() - count);
  if (!strict && arguments[2].toTensor().scalar_type() == at::kInt) {
    arguments[2] = arguments[2].toTensor().to(at::kLong);
  }
  const Tensor self = arguments[0].toTensor(), source = arguments[3].toTensor();
  if (!c10::isFloat8Type(self.scalar_type()) || source.dtype() != self.dtype()) {
    return run_cpu_kernel(op, stack);
  }
  Tensor result = op.schema().is_mutable() ? self : self.clone();
  result.view(at::kByte).index_copy_(arguments[1].toInt(), arguments[2].toTensor(),
                                     source.view(at::kByte));
  finish_call(stack, count, result);
}

// Habana tests repeated indices only in deterministic mode, so a card may lose an update.
void scatter_reduce_kernel(const c10::OperatorHandle& op, Stack* stack) {
  wrap_negative_indices(op, stack);
  auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const Tensor& index = arguments[2].toTensor();
  if (strict && index.dim() > 0 && index.numel() > 0) {
    const int64_t dim = arguments[1].toInt();
    Tensor sorted = std::get<0>(index.sort(dim));
    TORCH_CHECK(!sorted.slice(dim, 1).eq(sorted.slice(dim, 0, -1)).any().item<bool>(),
                "scatter_reduce got a repeated index, and a card may lose one of its updates. "
                "Use index_reduce_.", kStrictNote);
  }
  run_cpu_kernel(op, stack);
}

// A class that is out of range gives a row of zeros. As on a card, the input's dtype is kept.
void one_hot_kernel(const c10::OperatorHandle&, Stack* stack) {
  const Tensor classes = torch::jit::peek(*stack, 0, 2).toTensor();
  TORCH_CHECK(classes.scalar_type() == at::kLong || classes.scalar_type() == at::kInt,
              "one_hot takes int32 or int64 classes, not ", classes.scalar_type());
  const auto [lowest, highest] = range_of(classes);
  const int64_t count = stack->back().toInt() == -1 ? highest + 1 : stack->back().toInt();
  TORCH_CHECK(!strict || classes.numel() == 0 || (lowest >= 0 && highest < count),
              "Class values must be non-negative, and smaller than num_classes.", kStrictNote);
  Tensor matches = classes.unsqueeze(-1).eq(at::arange(count, classes.options()));
  finish_call(stack, 2, matches.to(classes.scalar_type()));
}

HostKernels index_kernels() {
  HostKernels kernels = {
      {"aten::index_copy", index_copy_kernel},
      {"aten::index_copy_", index_copy_kernel},
      {"aten::one_hot", one_hot_kernel},
      {"aten::scatter_reduce.two", scatter_reduce_kernel},
      {"aten::scatter_reduce.two_out", scatter_reduce_kernel},
      {"aten::scatter_reduce_.two", scatter_reduce_kernel},
  };
  // Each of these begins with (self, dim, index).
  for (const char* name :
       {"gather", "gather.out", "index_add", "index_add.out", "index_add_", "index_copy.out",
        "index_reduce", "index_reduce.out", "index_reduce_", "index_select", "index_select.out",
        "scatter.src", "scatter.value", "scatter_.src", "scatter_.value", "scatter_add",
        "scatter_add_"}) {
    kernels[std::string("aten::") + name] = indexed_kernel;
  }
  return kernels;
}

}  // namespace hpu_simulator
