#include "Report/QuantizationList.h"

#include "Support/Text.h"

#include <llvm/Support/JSON.h>

namespace willfit {

Table quantizationTable(const QuantizationList &list, const ReportStyle &style, bool isRaw) {
  using enum Table::Align;
  bool hasVerdicts = llvm::any_of(list.rows, [](const auto &row) { return row.fit.has_value(); });
  bool hasContexts =
      llvm::any_of(list.rows, [](const auto &row) { return row.context.has_value(); });
  std::vector<Table::Column> columns;
  auto column = [&](StringRef key, StringRef title, Table::Align align = Right) {
    columns.push_back({(isRaw ? key : title).str(), align});
  };
  column("name", "Quantization", Left);
  column("tensor_bytes", "Size");
  column("weight_bytes", "Weights on device");
  column("host_bytes", "On host");
  if (hasVerdicts) {
    column("expected_bytes", "Needs");
    column("verdict", "Verdict", Left);
  }
  if (hasContexts) {
    column("safe", "Safe context");
    column("expected", "Expected context");
  }
  Table table(columns);
  auto bytes = [&](int64_t amount) { return isRaw ? std::to_string(amount) : style.bytes(amount); };
  auto tokens = [&](int64_t count) {
    return isRaw ? std::to_string(count) : count ? formatDigits(count) : "none";
  };
  for (const QuantizationRow &row : list.rows) {
    std::vector<std::string> cells{row.name, row.tensorBytes ? bytes(row.tensorBytes) : ""};
    if (row.error.empty())
      cells.insert(cells.end(), {bytes(row.weightBytes), bytes(row.hostBytes)});
    if (row.fit)
      cells.insert(cells.end(), {bytes(row.fit->expectedBytes), nameOf(row.fit->verdict).str()});
    if (row.context)
      cells.insert(cells.end(), {tokens(row.context->safe), tokens(row.context->expected)});
    cells.resize(columns.size());
    table.add(std::move(cells));
  }
  return table;
}

void printQuantizations(raw_ostream &out, const QuantizationList &list, const ReportStyle &style) {
  auto judged = llvm::find_if(list.rows, [](const auto &row) { return row.fit.has_value(); });
  printBold(out, printable(list.repository));
  out << ": " << counted(static_cast<int64_t>(list.rows.size()), "quantization");
  if (judged != list.rows.end())
    out << ", on " << printable(judged->fit->name) << " ("
        << style.bytes(judged->fit->capacityBytes) << ")";
  out << "\n\n";
  quantizationTable(list, style).printText(out, 2);
  out << '\n';
  std::set<StringRef> doubts;
  for (const QuantizationRow &row : list.rows)
    if (!row.error.empty())
      out << printable(row.name) << " has no figures: " << printable(row.error) << ".\n";
    else if (!row.doubts.empty() && doubts.insert(row.doubts).second)
      out << "There is no ceiling, and so no `fits`: " << printable(row.doubts) << ".\n";
  if (judged == list.rows.end())
    return printNextStep(out, "add `--device NAME` or `--budget SIZE`, to see which fit");
  // The engine may make one fit by leaving its layers on the host, which is much slower.
  const QuantizationRow *best = nullptr;
  auto rankOf = [](const QuantizationRow &row) {
    return std::pair(row.hostBytes > row.weightBytes, row.fit->verdict);
  };
  for (const QuantizationRow &row : list.rows)
    if (row.fit &&
        (row.fit->verdict <= Verdict::Likely || (row.context && row.context->expected > 0)) &&
        (!best || rankOf(row) < rankOf(*best)))
      best = &row;
  if (best)
    printNextStep(out, fmt::format("name one, as in {}, for its figures and its command",
                                   shellWords(best->model)));
}

static void writeQuantization(llvm::json::OStream &json, const QuantizationRow &row) {
  json.attribute("name", validUtf8(row.name));
  json.attributeArray("files", [&] {
    for (const std::string &file : row.files)
      json.value(validUtf8(file));
  });
  if (!row.error.empty())
    return json.attribute("error", validUtf8(row.error));
  json.attribute("model", validUtf8(row.model));
  json.attribute("tensor_bytes", row.tensorBytes);
  json.attribute("weight_bytes", row.weightBytes);
  json.attribute("host_bytes", row.hostBytes);
  if (!row.doubts.empty())
    json.attribute("doubt", validUtf8(row.doubts));
  if (row.fit) {
    json.attribute("expected_bytes", row.fit->expectedBytes);
    json.attribute("verdict", nameOf(row.fit->verdict));
  }
  if (row.context)
    json.attributeObject("longest_context", [&] {
      json.attribute("safe", row.context->safe);
      json.attribute("expected", row.context->expected);
    });
}

void writeQuantizations(llvm::json::OStream &json, const QuantizationList &list) {
  json.attribute("repository", list.repository);
  json.attributeArray("quantizations", [&] {
    for (const QuantizationRow &row : list.rows)
      json.object([&] { writeQuantization(json, row); });
  });
}

} // namespace willfit
