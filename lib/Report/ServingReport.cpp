#include "Report/ServingReport.h"

#include "Support/Text.h"

#include <llvm/Support/JSON.h>

namespace willfit {

static void printEngineLog(raw_ostream &out, const Deployment &deployment,
                           const ReportStyle &style) {
  printBold(out, fmt::format("\nAs {} will log it\n", printable(deployment.title)));
  Table lines({{}, {"", Table::Align::Right}, {}});
  for (const LogLine &line : deployment.log) {
    const int64_t *bytes = std::get_if<int64_t>(&line.value);
    lines.add(
        {line.label, bytes ? style.bytes(*bytes) : std::get<std::string>(line.value), line.remark});
  }
  lines.printText(out, 2);
}

void printServing(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  printAnswer(out, summary, style);
  printEngineLog(out, *summary.analysis.deployment, style);
}

void writeServing(llvm::json::OStream &json, const Summary &summary) {
  const Deployment &deployment = *summary.analysis.deployment;
  json.attribute("engine", validUtf8(deployment.title));
  json.attribute("weight_bytes", deployment.weightBytes);
  json.attribute("kv_cache_bytes", deployment.kvCacheBytes);
  json.attribute("activation_bytes", deployment.activationBytes);
  json.attribute("kv_cache_tokens", deployment.kvCacheTokens);
  json.attribute("max_concurrency", deployment.maxConcurrency);
  json.attribute("host_bytes", deployment.hostBytes);
  json.attribute("refusal", deployment.refusal.empty()
                                ? llvm::json::Value(nullptr)
                                : llvm::json::Value(validUtf8(deployment.refusal)));
  json.attribute("longest_length", deployment.longestLength);
  json.attributeArray("log", [&] {
    for (const LogLine &line : deployment.log)
      json.object([&] {
        json.attribute("label", validUtf8(line.label));
        if (const int64_t *bytes = std::get_if<int64_t>(&line.value))
          json.attribute("bytes", *bytes);
        else
          json.attribute("value", validUtf8(std::get<std::string>(line.value)));
      });
  });
}

} // namespace willfit
