#include "kerf/tensor/jit.h"

#include <algorithm>

#include "tensor/compiled.h"
#include "tensor/compiled_cache.h"
#include "tensor/recorded.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

bool IsDouble(const Tensor& x) { return tensor::IsWeak(x) && IsFloat(x.dtype()); }

}  // namespace

JitCache::JitCache(const RuntimeOptions& options)
    : programs_(std::make_shared<tensor::CompiledCache>()), options_(options) {}

bool JitCache::IsInlined(const Tensors& inputs) {
  return tensor::Tracing() || std::ranges::any_of(inputs.Flatten(), tensor::PlaceholderOf);
}

Arrays JitCache::Run(const Tensors& inputs, const std::vector<Variable>& variables,
                     const TensorFunction& function) const {
  if (tensor::Tracing()) {
    throw Error(
        "A Jit function was called on arrays while another function was being traced, so it would "
        "run only once. Pass it tensors.");
  }
  std::string variant;
  std::vector<Array> masks;
  const Arrays values = inputs.Map([&](const Tensor& x) {
    variant += tensor::IsWeak(x) ? 'w' : '-';
    if (x.mask()) {
      variant += 'm';
      masks.push_back(x.mask().ToArray());
    }
    return IsDouble(x) ? tensor::As<tensor::Constant>(x)->value : x.ToArray();
  });
  for (const Variable& variable : variables)
    variant += ' ' + std::to_string(tensor::StateOf(variable).id);

  const auto as_given = [&](const Tensors& traced) {
    const tensor::Values own = tensor::ValuesOf(traced.at(0));
    size_t next = 0, next_mask = 0;
    return function(inputs.Map([&](const Tensor& x) {
      const Tensor mask = x.mask() ? traced.at(1)[next_mask++] : Tensor();
      return tensor::Trace::Current()->Wrap(own[next++], mask, tensor::IsWeak(x));
    }));
  };
  const Arrays all = {values, masks};
  const bool is_examined = options_.check || options_.check_finite || !options_.dump_dir.empty();
  return programs_
      ->Get(is_examined ? tensor::WithSourceLines(as_given) : as_given, tensor::SpecsOf(all),
            options_, variant)
      ->Call(all);
}

}  // namespace kerf
