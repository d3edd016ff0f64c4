// A card stores int64 whole, but computes it with 32-bit kernels. What becomes of a larger value
// is not known, so strict mode refuses it.
#include <limits>
#include <set>

#include "simulator.h"

namespace hpu_simulator {

template <class Integer>
std::pair<int64_t, int64_t> range_as(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  const Integer* values = dense.const_data_ptr<Integer>();
  const auto [lowest, highest] = std::minmax_element(values, values + dense.numel());
  return {*lowest, *highest};
}

std::pair<int64_t, int64_t> range_of(const Tensor& tensor) {
  if (tensor.numel() > 0 && tensor.scalar_type() == at::kLong) return range_as<int64_t>(tensor);
  if (tensor.numel() > 0 && tensor.scalar_type() == at::kInt) return range_as<int32_t>(tensor);
  return {0, 0};
}

void check_32_bits(const c10::OperatorHandle& op, const c10::IValue& value) {
  std::pair<int64_t, int64_t> range;
  if (value.isInt()) range = {value.toInt(), value.toInt()};
  if (value.isTensor() && value.toTensor().defined()) range = range_of(value.toTensor());
  for (int64_t extreme : {range.first, range.second}) {
    TORCH_CHECK(extreme == static_cast<int32_t>(extreme), op.schema().name(), " meets ", extreme,
                " in int64 arithmetic, which a card does in 32 bits.", kStrictNote);
  }
}

// A float among the operands makes it a cast and float arithmetic, and a card does both whole.
bool computes_in_int64(c10::ArrayRef<c10::IValue> operands) {
  bool has_int64 = false;
  for (const c10::IValue& operand : operands) {
    if (operand.isDouble()) return false;
    if (!operand.isTensor() || !operand.toTensor().defined()) continue;
    const Tensor& tensor = operand.toTensor();
    if (tensor.is_floating_point()) return false;
    has_int64 |=
        tensor.scalar_type() == at::kLong && !tensor.unsafeGetTensorImpl()->is_wrapped_number();
  }
  return has_int64;
}

void arithmetic_kernel(const c10::OperatorHandle& op, Stack* stack) {
  if (!strict) return run_cpu_kernel(op, stack);
  const auto& parameters = op.schema().arguments();
  auto arguments = torch::jit::last(*stack, parameters.size());
  if (computes_in_int64(arguments)) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!parameters[i].is_out()) check_32_bits(op, arguments[i]);
    }
  }
  run_cpu_kernel(op, stack);
  for (const c10::IValue& result : torch::jit::last(*stack, op.schema().returns().size())) {
    if (result.isTensor() && computes_in_int64(result)) check_32_bits(op, result);
  }
}

bool is_arithmetic(const c10::OperatorHandle& op) {
  // torch's tag misses the reductions, and some overloads of the bitwise ops.
  static const std::set<std::string> untagged = {
      "aten::__ilshift__", "aten::__irshift__", "aten::__lshift__", "aten::__rshift__",
      "aten::amax",        "aten::amin",        "aten::aminmax",    "aten::arange",
      "aten::argmax",      "aten::argmin",      "aten::cumprod",    "aten::cumprod_",
      "aten::cumsum",      "aten::cumsum_",     "aten::eq_",        "aten::floor_divide",
      "aten::floor_divide_", "aten::max",       "aten::min",        "aten::prod",
      "aten::sort",        "aten::sum",         "aten::topk",       "aten::where"};
  const std::string& name = op.schema().name();
  return op.hasTag(at::Tag::pointwise) || untagged.count(name) ||
         name.starts_with("aten::bitwise_");
}

}  // namespace hpu_simulator
