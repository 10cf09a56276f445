#include "runtime/compile.h"

#include "ir/text.h"
#include "ir/verifier.h"
#include "kerf/ir/error.h"
#include "passes/differentiate.h"
#include "runtime/reference.h"

namespace kerf::runtime {

absl::StatusOr<std::shared_ptr<const Executable>> Compile(const ir::Function& function,
                                                          const RuntimeOptions& /*options*/) {
  if (absl::Status status = ir::Verify(function); !status.ok()) return status;
  try {
    return ReferenceExecutable(passes::Differentiate(function));
  } catch (const Error& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

absl::StatusOr<std::string> ProgramText(const ir::Function& function,
                                        const RuntimeOptions& /*options*/, std::string_view after) {
  return after == "trace" ? ir::Print(function) : ir::Print(*passes::Differentiate(function));
}

}  // namespace kerf::runtime
