// Scores bags of ids with the model of examples/export_ranker.py, in a process without Python.
//
//   serve LIBRARY MODEL < bags
//
// Each line of the input is one bag: any number of ids, separated by spaces. A score is printed per line.
#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

struct Bags {
  std::vector<int64_t> ids;
  std::vector<int64_t> offsets{0};
};

Bags read_bags(std::istream& input) {
  Bags bags;
  for (std::string line; std::getline(input, line);) {
    std::istringstream words(line);
    for (std::string word; words >> word;) {
      std::istringstream digits(word);
      int64_t id = 0;
      if (!(digits >> id) || !digits.eof()) throw std::invalid_argument("'" + word + "' is not an id");
      bags.ids.push_back(id);
    }
    bags.offsets.push_back(static_cast<int64_t>(bags.ids.size()));
  }
  return bags;
}

// The tensor borrows the vector's memory.
Ort::Value as_tensor(std::vector<int64_t>& values) {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto size = static_cast<int64_t>(values.size());
  return Ort::Value::CreateTensor(memory, values.data(), values.size(), &size, 1);
}

void serve(const char* library, const char* model) {
  Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "serve");
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(library);  // The one line that the ai.segops operators need.
  Ort::Session session(env, model, options);

  Bags bags = read_bags(std::cin);
  const char* input_names[] = {"ids", "offsets"};
  const char* output_names[] = {"score"};
  const Ort::Value inputs[] = {as_tensor(bags.ids), as_tensor(bags.offsets)};
  const auto outputs = session.Run(Ort::RunOptions{}, input_names, inputs, 2, output_names, 1);

  const float* scores = outputs[0].GetTensorData<float>();
  const size_t count = outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t bag = 0; bag < count; ++bag) std::cout << std::setprecision(9) << scores[bag] << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: serve LIBRARY MODEL < bags\n";
    return 2;
  }
  try {
    serve(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::cerr << "serve: " << error.what() << '\n';
    return 1;
  }
}
