#include "runtime/compile.h"

#include <exception>

#include "codegen/source_line.h"
#include "ir/cost.h"
#include "passes/differentiate.h"
#include "passes/simplify.h"
#include "runtime/checks.h"
#include "runtime/compiler.h"
#include "runtime/reference.h"

namespace kerf::runtime {

absl::StatusOr<std::shared_ptr<const Executable>> Compile(const ir::Function& function,
                                                          const RuntimeOptions& options) try {
  Compiler compiler(options);
  const std::shared_ptr<const ir::Function> planned = compiler.Plan(function);
  if (options.backend == Backend::kReference) return ReferenceExecutable(planned);
  NativeProgram program = compiler.Link(planned, CheckingProbe(planned, options));
  program.probe_may_fail = program.probe != nullptr;
  Signature signature = SignatureOf(function);
  // The passes may have dropped a size that it computed, or taken another that is equal.
  signature.symbols = SymbolsOf(*planned);
  signature.outputs = ir::TypesOf(planned->results());
  return NativeExecutable(std::move(signature), std::move(program));
} catch (const ir::NumberNeeded&) {
  throw;
} catch (const std::exception& error) {
  return absl::InvalidArgumentError(error.what());
}

int64_t NominalFlops(const ir::Function& function) {
  return 2 * ir::Multiplications(*passes::Simplify(*passes::Differentiate(function)));
}

std::string CallersLine() { return codegen::CallersLine(); }

}  // namespace kerf::runtime
