// A model from an ONNX file, whose inputs may be anything, and are taken whole.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/tensor/program.h"
#include "kerf/tensor/variable.h"

namespace kerf {

namespace formats {
struct OnnxFile;
}

struct OnnxOptions {
  // Cuts the graph: the values or the nodes of these names become its outputs.
  std::vector<std::string> outputs{};
  // Patterns such as "*embeddings*". A weight does not train if one matches its name, or that of a
  // node that reads it.
  std::vector<std::string> freeze{};
  RuntimeOptions runtime{};
};

// It is a handle, which copies and threads share. To train one, or to predict in batches, open the
// file with LoadModel.
//
//   const OnnxModel voice("voice.onnx");
//   Array audio = voice.Run({phonemes, length, scales})[0];
class KERF_API OnnxModel {
 public:
  // An Error names the file and the cause, or lists the operators that Kerf lacks.
  explicit OnnxModel(const std::string& path, const OnnxOptions& options = {});
  // From a file's content, which then has no external data.
  static OnnxModel FromBytes(const Array& bytes, const OnnxOptions& options = {});

  // A size is kNone where the file names it, or leaves it out.
  const std::vector<Program::Input>& inputs() const;
  std::vector<std::string> output_names() const;
  // As the file declares them, and as far as a trace tells more.
  const std::vector<TensorSpec>& outputs() const;
  // Its initializers that are weights, in the order of their names in the file.
  const std::vector<Variable>& weights() const;

  // Takes an array for each input, in order. It is compiled as a Jit function is, and anew for each
  // value of an input that decides a shape.
  std::vector<Array> Run(const std::vector<Array>& x) const;
  std::vector<Array> Run(const std::vector<Array>& x, const RuntimeOptions& options) const;
  // The same inside a Jit function or a layer's Call.
  std::vector<Tensor> operator()(const std::vector<Tensor>& x) const;
  // For a Predictor, Export and the views of inspect.
  operator Program() const;

  // Its inputs and outputs, how many nodes of each operator it has, and its weights.
  std::string Summary() const;
  // Writes the file that it came from, uncut, with the weights as they are now.
  void Save(const std::string& path) const { SaveWithSchema(path, ""); }

  // Internal. It has no initializers.
  const formats::OnnxFile& file() const;
  void SaveWithSchema(const std::string& path, const std::string& json) const;

 private:
  struct State;
  explicit OnnxModel(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace kerf
