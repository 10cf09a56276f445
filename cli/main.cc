// The `kerf` command: its flags, and its exit status, which is 1 for bad input and 2 for bad usage.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <map>

#include "cli/commands.h"

namespace kerf::cli {
namespace {

constexpr int kBadInput = 1;
constexpr int kBadUsage = 2;
constexpr int kMostThreads = 1024;

// CLI11's own check would quote the whole range of double.
CLI::Validator Positive() {
  const auto check = [](const std::string& text) {
    const double number = std::strtod(text.c_str(), nullptr);
    return number > 0 && std::isfinite(number) ? "" : "must be a positive number, not " + text;
  };
  return {check, ""};
}

// Declares a subcommand's flags, a group at a time.
class Command {
 public:
  Command(CLI::App& app, Flags& flags, const char* name, void (*action)(const Flags&),
          const char* description)
      : command_(*app.add_subcommand(name, description)), flags_(flags) {
    command_.callback([action, &flags] { action(flags); });
    Required("MODEL", flags.model, "A .keras or .h5 file, or a JSON config");
    Option("--weights", flags.weights, "A file to take the weights from");
    Option("--plugin", flags.plugins, "A library that registers C++ layers; may be repeated");
    Option("--inputs", flags.cut_inputs, "Start at the outputs of these layers: a,b=None,20");
    Option("--outputs", flags.cut_outputs, "Stop at the outputs of these layers: c,d");
  }

  template <typename T>
  Command& Option(const char* name, T& value, const char* help,
                  const CLI::Validator& check = CLI::Validator()) {
    command_.add_option(name, value, help)->check(check)->allow_extra_args(false);
    return *this;
  }
  Command& Required(const char* name, std::string& value, const char* help) {
    command_.add_option(name, value, help)->required();
    return *this;
  }
  Command& Flag(const char* name, bool& value, const char* help) {
    command_.add_flag(name, value, help);
    return *this;
  }

  Command& Compiles() {
    static const std::map<std::string, Backend> backends = {
        {"auto", Backend::kAuto}, {"onednn", Backend::kOneDnn}, {"reference", Backend::kReference}};
    const auto choose = [&runtime = flags_.runtime](const std::string& name) {
      runtime.backend = backends.at(name);
    };
    command_.add_option_function<std::string>("--backend", choose, "Where kernels come from")
        ->check(CLI::IsMember(backends));
    return Option("--threads", flags_.runtime.threads, "By default, every available core",
                  CLI::Range(1, kMostThreads));
  }
  Command& Batches() {
    return Option("--batch-size", flags_.batch_size, "Samples in a batch (32)", Positive());
  }
  Command& Measures() {
    Option("--loss", flags_.losses, "In place of the file's: once for all outputs, or once each");
    return Option("--metric", flags_.metrics, "In place of the file's metrics; may be repeated");
  }
  Command& Optimizes() {
    Option("--optimizer", flags_.optimizer, "A new one in place of the file's, such as adam");
    return Option("--learning-rate", flags_.learning_rate, "In place of the optimizer's",
                  Positive());
  }
  Command& MakesUpABatch() {
    Option("--batch", flags_.batch, "Samples in the batch (what the model fixes, or 1)",
           Positive());
    Option("--shape", flags_.shapes, "For an input with free axes: x0=None,224,224,3");
    return Flag("--train", flags_.train, "A training step, rather than inference")
        .Measures()
        .Optimizes();
  }

 private:
  CLI::App& command_;
  Flags& flags_;
};

void Declare(CLI::App& app, Flags& flags) {
  Command(app, flags, "run", Run, "Predict")
      .Required("--input", flags.data, "An .npz of the inputs, by name or as x0, x1, ...")
      .Required("--output", flags.output, "The .npz to write the outputs to, as y0, y1, ...")
      .Batches()
      .Compiles();
  Command(app, flags, "train", Train, "Train, with the file's optimizer, losses and metrics")
      .Required("--data", flags.data,
                "An .npz of inputs x0, ..., targets y0, ... and any weights w0, ...")
      .Required("--output", flags.output, "The .keras file to write")
      .Option("--epochs", flags.epochs, "Passes over the data (1)", Positive())
      .Batches()
      .Flag("--no-shuffle", flags.no_shuffle, "Keep the samples in order")
      .Option("--seed", flags.seed, "Makes shuffling, dropout and fresh weights repeatable")
      .Option("--validation-split", flags.validation_split,
              "The last fraction of the data, to hold out", CLI::Range(0.0, 1.0))
      .Option("--validation-data", flags.validation_data, "An .npz to evaluate after each epoch")
      .Option("--history", flags.history, "A JSON file to write each epoch's loss and metrics to")
      .Flag("--quiet", flags.quiet, "Report no progress")
      .Measures()
      .Optimizes()
      .Compiles();
  Command(app, flags, "evaluate", Evaluate, "Print the loss and the metrics on some data")
      .Required("--data", flags.data,
                "An .npz of inputs x0, ..., targets y0, ... and any weights w0, ...")
      .Flag("--json", flags.json, "Print one JSON object")
      .Batches()
      .Measures()
      .Compiles();
  Command(app, flags, "convert", Convert, "Write a model in another format")
      .Required("--output", flags.output, "A name that ends in .keras, .weights.h5 or .json");
  Command(app, flags, "summary", Summary, "Print the layers, their shapes and their sizes")
      .Flag("--expand-nested", flags.expand_nested, "Also list the layers of nested models");
  Command(app, flags, "ir", PrintIr, "Print the compiled program")
      .Option("--after", flags.after, "Stop after this pass; \"trace\" comes before them all")
      .MakesUpABatch()
      .Compiles();
  Command(app, flags, "bench", Bench, "Time warm calls or training steps on random data")
      .Option("--seconds", flags.seconds, "How long to measure for (2)", Positive())
      .Flag("--json", flags.json, "Print one JSON object")
      .MakesUpABatch()
      .Compiles();
}

int Fail(int status, const std::string& message) {
  std::fprintf(stderr, "kerf: %s\n", message.c_str());
  return status;
}

int Main(int argc, char** argv) {
  CLI::App app("Runs, trains and inspects Keras models.", "kerf");
  Flags flags;
  Declare(app, flags);
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) return Fail(kBadUsage, "Name a command. See kerf --help.");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto given = app.get_subcommands();
    const std::string command = given.empty() ? "kerf" : "kerf " + given[0]->get_name();
    return Fail(kBadUsage, error.what() + (". See " + command + " --help."));
  } catch (const std::bad_alloc&) {
    return Fail(kBadInput, "Out of memory. Try a smaller batch.");
  } catch (const std::exception& error) {
    return Fail(kBadInput, error.what());
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    return Fail(kBadInput, "Cannot write to the standard output.");
  }
  return 0;
}

}  // namespace
}  // namespace kerf::cli

int main(int argc, char** argv) { return kerf::cli::Main(argc, argv); }
