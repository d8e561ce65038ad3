#include "Driver/Candidates.h"

#include "Driver/EngineFlags.h"
#include "Scenario/SettingKind.h"
#include "Support/Encoding.h"
#include "Support/JsonGuards.h"
#include "Support/Limits.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>

namespace willfit {

namespace fs = llvm::sys::fs;
namespace json = llvm::json;

std::string settingName(StringRef written) {
  std::string name = written.trim().str();
  llvm::replace(name, '-', '_');
  return name;
}

std::string flagText(const json::Value &value, bool isCode) {
  if (std::optional<bool> truth = value.getAsBoolean(); truth && isCode)
    return *truth ? "True" : "False";
  if (value.getAsNull())
    return isCode ? "None" : "none";
  if (const json::Array *items = value.getAsArray()) {
    std::string list =
        joinMapped(*items, [&](const json::Value &item) { return flagText(item, isCode); });
    return isCode ? "[" + list + "]" : items->empty() ? "none" : list;
  }
  return plainText(value);
}

namespace {

constexpr size_t LineBytes = size_t{1} << 20;

/// Splits at the commas that are outside brackets and quotes.
std::vector<StringRef> splitValues(StringRef list) {
  std::vector<StringRef> values;
  size_t start = 0;
  int depth = 0;
  char quote = 0;
  for (size_t index = 0; index < list.size(); ++index) {
    char c = list[index];
    if (quote) {
      index += c == '\\';
      quote = c == quote ? '\0' : quote;
    } else if (c == '"' || c == '\'') {
      quote = c;
    } else if (c == ',' && depth == 0) {
      values.push_back(list.slice(start, index).trim());
      start = index + 1;
    } else {
      depth += StringRef("([{").contains(c) - StringRef(")]}").contains(c);
    }
  }
  if (quote || depth != 0)
    throw UsageError{fmt::format("`--vary` has an unmatched bracket or quote in `{}`", list)};
  values.push_back(list.substr(start).trim());
  return values;
}

/// One `--vary`.
struct Axis {
  explicit Axis(StringRef flag) : name(settingName(flag.split('=').first)) {
    for (StringRef text : splitValues(flag.split('=').second)) {
      if (name.empty() || text.empty() || !json::isUTF8(flag))
        throw UsageError{fmt::format(
            "`--vary` takes a name and its values, as in `--vary batch=8,16`, not `{}`", flag)};
      if (int64_t number = 0; !text.getAsInteger(10, number))
        values.emplace_back(number);
      else if (!takesCode(name) && StringRef("\"'").contains(text[0]) && text.back() == text[0])
        values.emplace_back(text.drop_front().drop_back().str());
      else
        values.emplace_back(name == "engine" ? engineCode(text) : text.str());
    }
  }

  std::string name;
  std::vector<json::Value> values;
};

/// The lines of a file or a pipe, each as soon as it is whole.
class LineReader {
public:
  explicit LineReader(StringRef path) : path(path) {
    if (path == "-")
      return;
    llvm::Expected<fs::file_t> opened = fs::openNativeFileForRead(path);
    if (!opened)
      refuse(llvm::toString(opened.takeError()));
    file = *opened;
  }
  LineReader(const LineReader &) = delete;
  LineReader &operator=(const LineReader &) = delete;
  ~LineReader() {
    if (path != "-")
      std::ignore = fs::closeFile(file);
  }

  std::optional<std::string> next() {
    // UTF-16, as PowerShell writes, has no lines until it is decoded, and so is read whole.
    while (!hasEnded && (isWideText(pending) || lineEnd() == std::string::npos)) {
      if (pending.size() > limits::FileBytes)
        refuse(fmt::format("it is not UTF-8, and is larger than {} MiB", limits::FileBytes >> 20));
      if (pending.size() > LineBytes && !isWideText(pending))
        refuse(fmt::format("a line is longer than the limit of {} MiB", LineBytes >> 20));
      std::array<char, 4096> chunk{};
      llvm::Expected<size_t> count = fs::readNativeFile(file, chunk);
      if (!count)
        refuse(llvm::toString(count.takeError()));
      hasEnded = *count == 0;
      pending.append(chunk.data(), *count);
      if (hasEnded)
        pending = decodeText(pending);
    }
    if (pending.empty())
      return std::nullopt;
    std::string line = pending.substr(0, lineEnd());
    pending.erase(0, line.size() + (StringRef(pending).substr(line.size(), 2) == "\r\n" ? 2 : 1));
    return decodeText(line);
  }

private:
  /// A CR at the very end may be the first half of a CRLF.
  size_t lineEnd() const {
    size_t end = StringRef(pending).find_first_of("\r\n");
    return !hasEnded && StringRef(pending).substr(end) == "\r" ? std::string::npos : end;
  }

  [[noreturn]] void refuse(StringRef reason) const {
    throw UsageError{fmt::format("cannot read `{}`: {}", path, reason)};
  }

  StringRef path;
  fs::file_t file = fs::getStdinHandle();
  std::string pending;
  bool hasEnded = false;
};

Candidate parseCandidate(StringRef line, size_t number) {
  auto refuse = [&](StringRef reason) {
    return Candidate{{}, fmt::format("line {} of the candidates {}", number, reason)};
  };
  if (nestsDeeperThan(line, limits::Nesting))
    return refuse("is nested too deeply");
  llvm::Expected<json::Value> value = json::parse(line);
  if (!value)
    return refuse("is not JSON: " +
                  StringRef(llvm::toString(value.takeError())).split("]: ").second.str());
  avoidIntegerOverflow(*value);
  const json::Object *object = value->getAsObject();
  if (!object)
    return refuse("is not a JSON object");
  Candidate candidate;
  for (StringRef key : sortedKeys(*object))
    candidate.assignments.emplace_back(key.str(), *object->get(key));
  return candidate;
}

/// Each line of `--candidates` at each point of the grid. The last `--vary` changes fastest.
class GridOverLines : public Candidates {
public:
  GridOverLines(ArrayRef<std::string> vary, const std::string &path) {
    if (vary.empty() && path.empty())
      throw UsageError{"`sweep` needs `--vary NAME=VALUES` or `--candidates FILE`"};
    for (const std::string &flag : vary) {
      Axis axis(flag);
      if (varies(axis.name))
        throw UsageError{fmt::format("`--vary` names `{}` twice", axis.name)};
      if (__builtin_mul_overflow(gridSize, axis.values.size(), &gridSize))
        throw UsageError{"the grid has too many points to count"};
      axes.push_back(std::move(axis));
    }
    if (!path.empty())
      lines.emplace(path);
  }

  void checkNames(const Program &program) const override {
    for (const Axis &axis : axes) {
      if (findSetting(axis.name) || program.findDim(axis.name) || takesCode(axis.name))
        continue;
      std::string nearest = nearestSetting(axis.name, program);
      throw UsageError{fmt::format(
          "`--vary` names `{}`, which is neither a setting nor a dim; {}", axis.name,
          nearest.empty()
              ? fmt::format("a hyperparameter is written `{}{}`", HyperparameterPrefix, axis.name)
              : fmt::format("did you mean `{}`?", nearest))};
    }
  }

  std::optional<size_t> total() const override {
    return lines ? std::nullopt : std::optional(gridSize);
  }

  std::optional<Candidate> next() override {
    if (pointsLeft == 0 && !startGrid())
      return std::nullopt;
    Candidate candidate = base;
    size_t point = gridSize - pointsLeft--;
    size_t stride = gridSize;
    for (const Axis &axis : axes) {
      stride /= axis.values.size();
      candidate.assignments.emplace_back(axis.name,
                                         axis.values[point / stride % axis.values.size()]);
    }
    return candidate;
  }

private:
  bool varies(StringRef name) const {
    return llvm::any_of(axes, [&](const Axis &axis) { return axis.name == name; });
  }

  bool startGrid() {
    if (!lines && std::exchange(hasStarted, true))
      return false;
    while (lines) {
      std::optional<std::string> line = lines->next();
      if (!line)
        return false;
      ++lineNumber;
      if (StringRef(*line).trim().empty())
        continue;
      base = parseCandidate(*line, lineNumber);
      llvm::erase_if(base.assignments,
                     [&](const auto &each) { return varies(settingName(each.first)); });
      break;
    }
    pointsLeft = gridSize;
    return true;
  }

  std::vector<Axis> axes;
  size_t gridSize = 1;
  size_t pointsLeft = 0;
  bool hasStarted = false;
  std::optional<LineReader> lines;
  size_t lineNumber = 0;
  Candidate base;
};

} // namespace

std::unique_ptr<Candidates> openCandidates(ArrayRef<std::string> vary, const std::string &path) {
  return std::make_unique<GridOverLines>(vary, path);
}

} // namespace willfit
