#include "inspect/subject.h"

#include <utility>

#include "runtime/compiler.h"
#include "tensor/program_source.h"

namespace kerf::inspect {

Subject::Subject(const Program& program, const Samples& batch, bool train)
    : options(program.source().options) {
  const tensor::ProgramSource& source = program.source();
  source.RequireCompilable();
  const Arrays all = train ? Arrays{batch.x, batch.y, batch.sample_weight} : batch.x;
  traced = train ? source.TraceTraining(tensor::SpecsOf(all), /*gives_logs=*/false)
                 : source.TracePrediction(tensor::SpecsOf(all));
  inputs = all.Flatten();
  for (size_t i = 0; const TensorSpec& spec : traced.inputs.Flatten()) {
    inputs[i] = inputs[i].AsType(spec.dtype);
    ++i;
  }
}

ProbedProgram::ProbedProgram(const Subject& subject, runtime::Probe probe) {
  if (subject.options.backend == Backend::kReference) {
    throw Error("The reference backend has no kernels to look at. Choose another.");
  }
  runtime::Compiler compiler(subject.options);
  const ir::Function& function = *subject.traced.function;
  machine_ = compiler.machine();
  planned_ = compiler.Plan(function);
  const runtime::Signature signature = runtime::SignatureOf(*planned_);
  auto variables = subject.traced.variables;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (!signature.updated[i]) continue;
    variables[i] = std::make_shared<runtime::Storage>(variables[i]->contents().Clone());
  }
  const auto executable = NativeExecutable(signature, compiler.Link(planned_, std::move(probe)));
  runner_ = runtime::Checked(executable->Bind(std::move(variables)));
  for (const Array& input : subject.inputs) inputs_.push_back(input.bytes());
  results_ = signature.NewOutputs({});
  for (Array& result : results_) outputs_.push_back(result.bytes());
}

void ProbedProgram::Run() { runtime::Check(runner_->Run(inputs_, outputs_)); }

}  // namespace kerf::inspect
