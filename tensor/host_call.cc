#include "tensor/host_call.h"

#include <utility>

#include "ir/builder.h"
#include "tensor/trace.h"

namespace kerf::tensor {

std::vector<Tensor> HostCall(std::string name, HostFunction host,
                             const std::vector<Tensor>& operands, const TensorSpecs& results) {
  std::vector<ir::Type> types;
  results.ForEach([&](const TensorSpec& spec) { types.push_back({spec.dtype, spec.shape}); });
  const Values values = ir::HostCall(Trace::Current()->function(), std::move(name), std::move(host),
                                     ValuesOf(operands), types);
  return results.Unflatten(values).Map(Wrap).Flatten();
}

}  // namespace kerf::tensor
