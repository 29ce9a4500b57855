// The messages are those of onnx_segops/schemas/program.py.
#include "core/program.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>

#include "core/error.h"

namespace segops {
namespace {

using Word = std::string_view;

constexpr size_t kMostCharacters = 1 << 20;
constexpr size_t kMostAxes = 8;
// clang-format off
constexpr const char* kOpcodeNames[] = {
    "shared", "segment", "edge", "source", "number", "count", "spread", "sum", "max", "min",
    "fold_sum", "fold_max", "fold_min", "columns", "concat", "matmul",
    "neg", "abs", "relu", "sqrt", "exp", "log", "tanh", "sigmoid", "softplus", "erf",
    "add", "sub", "mul", "div", "greater_of", "lesser_of", "less", "less_equal", "equal", "leaky_relu",
    "where"};
// clang-format on
static_assert(std::size(kOpcodeNames) == static_cast<size_t>(Opcode::kWhere) + 1);

std::vector<Word> words_of(Word line) {
  std::vector<Word> words;
  for (size_t end = 0, begin; (begin = line.find_first_not_of(" \t\r", end)) != Word::npos;) {
    end = line.find_first_of(" \t\r", begin);
    words.push_back(line.substr(begin, end - begin));
  }
  return words;
}

// These two take something off the front of a word, if it is there.
bool take(Word& word, Word prefix) {
  if (word.substr(0, prefix.size()) != prefix) return false;
  word.remove_prefix(prefix.size());
  return true;
}

bool take_digits(Word& word, size_t most) {
  const size_t length = lesser(word.find_first_not_of("0123456789"), word.size());
  word.remove_prefix(length);
  return 0 < length && length <= most;
}

std::optional<int> take_integer(Word& word) {
  const char* begin = word.data();
  int value = 0;
  if (!take_digits(word, 9)) return std::nullopt;
  std::from_chars(begin, word.data(), value);
  return value;
}

bool is_number(Word word) {
  if (word == "nan") return true;
  take(word, "-");
  if (word == "inf") return true;
  if (!take_digits(word, 20) || (take(word, ".") && !take_digits(word, 20))) return false;
  if (!take(word, "e")) return word.empty();
  if (!take(word, "-")) take(word, "+");
  return take_digits(word, 2) && word.empty();
}

class ProgramLine {
 public:
  ProgramLine(int64_t number, std::vector<Word> words, const std::vector<Instruction>& earlier)
      : number_(number),
        words_(std::move(words)),
        is_assigned_(words_.size() > 2 && words_[1] == "="),
        next_(is_assigned_ ? 3 : 1),
        name_(words_[next_ - 1]),
        earlier_(earlier) {}

  bool is_output() const { return name_ == "output"; }

  [[noreturn]] void refuse(std::initializer_list<Text> why) const {
    std::string text;
    for (const Text& piece : why) text += piece.value;
    fail({"program line ", number_, " (", shown(name_), "): ", text});
  }

  Program::Result result() {
    if (is_assigned_) refuse({"an output has no name"});
    Program::Result result{value({Level::kSegment, Level::kEdge}), {}};
    int64_t size = 1;
    while (next_ < words_.size() && result.dims.size() < kMostAxes) {
      result.dims.push_back(integer(1, Program::kWidest, "a size"));
      size = lesser<int64_t>(size * result.dims.back(), INT32_MAX);
    }
    end();
    const int width = earlier_[result.value].width;
    if (size != width) refuse({"its sizes do not multiply to ", width, ", the width of %", result.value});
    return result;
  }

  Instruction instruction() {
    if (!is_assigned_ || words_[0] != "%" + std::to_string(earlier_.size())) {
      refuse({"expected '%", earlier_.size(), " =' and an instruction, or an output"});
    }
    const auto known = std::find(std::begin(kOpcodeNames), std::end(kOpcodeNames), name_);
    if (known == std::end(kOpcodeNames)) refuse({"there is no such instruction"});
    Instruction found{static_cast<Opcode>(known - kOpcodeNames)};
    read(found);
    end();
    return found;
  }

 private:
  static std::string shown(Word word) { return std::string(word.substr(0, 40)); }

  void read(Instruction& found) {
    const Opcode opcode = found.opcode;
    if (is_load(opcode)) {
      found.level = static_cast<Level>(lesser(opcode, Opcode::kEdge));
      found.tensor = tensor();
      found.width = integer(1, Program::kWidest, "a width");
      if (opcode == Opcode::kSource) found.row = integer(0, Program::kMostInstructions, "a row of sources");
    } else if (opcode == Opcode::kNumber) {
      const Word text = word("a number");
      double number = 0;
      if (!is_number(text)) unexpected(text, "a number");
      std::from_chars(text.data(), text.data() + text.size(), number);
      found.number = static_cast<float>(number);
    } else if (opcode == Opcode::kCount) {
      found.level = Level::kSegment;
    } else if (opcode == Opcode::kSpread || is_reduction(opcode)) {
      const bool spreads = opcode == Opcode::kSpread;
      found.width = operand(found, {spreads ? Level::kSegment : Level::kEdge}).width;
      found.level = spreads ? Level::kEdge : Level::kSegment;
    } else if (is_elementwise(opcode)) {
      read_elementwise(found);
    } else {
      read_within_row(found);
    }
  }

  void read_elementwise(Instruction& found) {
    for (int left = found.opcode == Opcode::kWhere ? 3 : found.opcode >= Opcode::kAdd ? 2 : 1; left--;) {
      const bool is_open = found.level == Level::kShared;
      const Instruction& given = is_open ? operand(found, {Level::kShared, Level::kSegment, Level::kEdge})
                                         : operand(found, {Level::kShared, found.level});
      if (found.width != 1 && given.width != 1 && given.width != found.width) {
        refuse(
            {"%", &given - earlier_.data(), " has width ", given.width, ", expected ", found.width, " or 1"});
      }
      if (is_open) found.level = given.level;
      found.width = greater(found.width, given.width);
    }
    if (found.level == Level::kShared) {
      refuse({"all its operands are shared, expected one per segment or per edge"});
    }
  }

  void read_within_row(Instruction& found) {
    const Instruction& given = operand(found, {Level::kSegment, Level::kEdge});
    found.level = given.level;
    if (found.opcode == Opcode::kMatmul) {
      found.tensor = tensor();
      found.width = integer(1, Program::kWidest, "a width");
    } else if (found.opcode == Opcode::kColumns) {
      while (next_ < words_.size() || found.columns.empty()) read_columns(found.columns, given.width);
      found.width = static_cast<int>(found.columns.size());
    } else if (found.opcode == Opcode::kConcat) {
      check_width(found.width = given.width + operand(found, {given.level}).width);
    } else {
      found.count = integer(1, given.width, "a count");
      found.step = integer(1, given.width, "a step");
      if (given.width % (found.count * found.step) != 0) {
        refuse({found.count, " times ", found.step, " does not divide ", given.width, ", the width of %",
                found.operands[0]});
      }
      found.width = given.width / found.count;
    }
  }

  void read_columns(std::vector<int>& columns, int width) {
    const std::string expected = "columns in [0, " + std::to_string(width) + "), such as 3, 0..7 or 3*8";
    const Word text = word(expected);
    Word rest = text;
    const int first = take_integer(rest).value_or(width);
    const bool is_repeat = take(rest, "*");
    const int second = is_repeat || take(rest, "..") ? take_integer(rest).value_or(-1) : first;
    if (!rest.empty() || first >= width || !(is_repeat ? second > 0 : first <= second && second < width)) {
      unexpected(text, expected);
    }
    const int length = is_repeat ? second : second - first + 1;
    check_width(static_cast<int>(columns.size()) + length);
    for (int k = 0; k < length; ++k) columns.push_back(is_repeat ? first : first + k);
  }

  void check_width(int width) const {
    if (width > Program::kWidest) refuse({"its result is wider than ", Program::kWidest});
  }

  const Instruction& operand(Instruction& of, std::initializer_list<Level> levels) {
    return earlier_[of.operands[of.arity++] = value(levels)];
  }

  int value(std::initializer_list<Level> levels) {
    const int found = integer(0, static_cast<int>(earlier_.size()) - 1, "an earlier value", "%");
    const Level level = earlier_[found].level;
    if (std::count(levels.begin(), levels.end(), level)) return found;
    std::vector<std::string> names;
    for (Level allowed : levels) names.push_back(name_of(allowed));
    refuse({"%", found, " is ", name_of(level), ", expected ", one_of(names)});
  }

  int tensor() { return integer(0, Program::kMostInstructions, "a tensor, such as $0", "$"); }

  int integer(int least, int most, std::string expected, Word prefix = "") {
    if (prefix.empty()) expected += " from " + std::to_string(least) + " to " + std::to_string(most);
    const Word text = word(expected);
    Word rest = text;
    const int found = take(rest, prefix) ? take_integer(rest).value_or(-1) : -1;
    if (!rest.empty() || found < least || found > most) unexpected(text, expected);
    return found;
  }

  Word word(const std::string& expected) {
    if (next_ == words_.size()) refuse({"the line ends, expected ", expected});
    return words_[next_++];
  }

  void end() const {
    if (next_ < words_.size()) unexpected(words_[next_], "the end of the line");
  }

  [[noreturn]] void unexpected(Word text, const std::string& expected) const {
    refuse({"found '", shown(text), "', expected ", expected});
  }

  int64_t number_;
  std::vector<Word> words_;
  bool is_assigned_;
  size_t next_;
  Word name_;
  const std::vector<Instruction>& earlier_;
};

}  // namespace

const char* name_of(Opcode opcode) { return kOpcodeNames[static_cast<int>(opcode)]; }

const char* name_of(Level level) {
  return level == Level::kShared ? "shared" : level == Level::kSegment ? "per segment" : "per edge";
}

Program::Program(const std::string& text) {
  for (unsigned char c : text) {
    if ((c < ' ' || c > '~') && c != '\t' && c != '\r' && c != '\n') {
      fail({"program has a character that is not printable ASCII"});
    }
  }
  if (text.size() > kMostCharacters) {
    fail({"program has ", text.size(), " characters, expected at most ", kMostCharacters});
  }
  bool has_header = false;
  for (size_t begin = 0, end, number = 1; begin < text.size(); begin = end + 1, ++number) {
    end = lesser(text.find('\n', begin), text.size());
    std::vector<Word> words = words_of(Word(text).substr(begin, end - begin));
    if (words.empty()) continue;
    if (!has_header) {
      has_header = words == words_of("version 1");
      if (has_header) continue;
      break;
    }
    ProgramLine line(static_cast<int64_t>(number), std::move(words), instructions);
    if (instructions.size() + results.size() == kMostInstructions) {
      line.refuse({"a program has at most ", kMostInstructions, " instructions"});
    }
    if (line.is_output()) {
      results.push_back(line.result());
    } else {
      instructions.push_back(line.instruction());
    }
  }
  if (!has_header) fail({"program does not start with 'version 1'"});
  if (results.empty()) fail({"program has no output"});
}

bool Program::has_edge_results() const {
  return std::any_of(results.begin(), results.end(),
                     [&](const Result& result) { return instructions[result.value].level == Level::kEdge; });
}

}  // namespace segops
