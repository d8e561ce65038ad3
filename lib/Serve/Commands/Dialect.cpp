#include "Serve/Commands/Dialect.h"

#include "Ops/Core/Registry.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::commands {

std::string keywordOf(StringRef name) { return llvm::join(llvm::split(name, '-'), "_"); }
std::string dashed(StringRef keyword) { return llvm::join(llvm::split(keyword, '_'), "-"); }

std::string negationOf(StringRef name) {
  return name.consume_front("no-") ? name.str() : "no-" + name.str();
}

std::optional<bool> truthOf(StringRef word) {
  std::string lowered = word.lower();
  if (llvm::is_contained({"on", "true", "1", "enabled", "yes"}, lowered))
    return true;
  if (llvm::is_contained({"off", "false", "0", "disabled", "no"}, lowered))
    return false;
  return std::nullopt;
}

static bool startsWithAny(StringRef name, ArrayRef<StringRef> starts) {
  return llvm::any_of(starts, [&](StringRef start) { return name.starts_with(start); });
}

bool isEngineVariable(StringRef name) {
  return startsWithAny(name, {"VLLM_", "LLAMA_", "GGML_", "OLLAMA_", "NCCL_", "PYTORCH_", "CUDA_"});
}

bool isQuietVariable(StringRef name) {
  return namesSecret(name) || startsWithAny(name, {"CUDA_VISIBLE_DEVICES",
                                                   "CUDA_DEVICE_ORDER",
                                                   "CUDA_HOME",
                                                   "CUDA_PATH",
                                                   "CUDA_LAUNCH_BLOCKING",
                                                   "NCCL_DEBUG",
                                                   "NCCL_SOCKET_",
                                                   "NCCL_IB_",
                                                   "NCCL_P2P_DISABLE",
                                                   "VLLM_LOG",
                                                   "VLLM_CONFIGURE_LOGGING",
                                                   "VLLM_HOST_IP",
                                                   "VLLM_PORT",
                                                   "VLLM_CACHE_ROOT",
                                                   "VLLM_CONFIG_ROOT",
                                                   "VLLM_NO_USAGE_STATS",
                                                   "VLLM_DO_NOT_TRACK",
                                                   "VLLM_USE_MODELSCOPE",
                                                   "VLLM_WORKER_MULTIPROC_METHOD",
                                                   "VLLM_ALLOW_LONG_MAX_MODEL_LEN",
                                                   "VLLM_RPC_",
                                                   "VLLM_ENGINE_READY_TIMEOUT_S",
                                                   "VLLM_ENGINE_ITERATION_TIMEOUT_S",
                                                   "VLLM_HTTP_",
                                                   "VLLM_SERVER_DEV_MODE",
                                                   "VLLM_ALLOW_RUNTIME_LORA_UPDATING",
                                                   "LLAMA_CACHE",
                                                   "LLAMA_LOG_",
                                                   "LLAMA_OFFLINE",
                                                   "LLAMA_CHAT_TEMPLATE_KWARGS",
                                                   "OLLAMA_HOST",
                                                   "OLLAMA_ORIGINS",
                                                   "OLLAMA_DEBUG",
                                                   "OLLAMA_KEEP_ALIVE",
                                                   "OLLAMA_LOAD_TIMEOUT",
                                                   "OLLAMA_MAX_QUEUE",
                                                   "OLLAMA_MODELS",
                                                   "OLLAMA_NOHISTORY",
                                                   "OLLAMA_NOPRUNE"});
}

Dialect::Dialect(StringRef call, StringRef heeded, StringRef quiet)
    : call(call), signature(Registry::get().findFunction(call, Python)->signature) {
  for (auto [list, isQuiet] : {std::pair(heeded, false), std::pair(quiet, true)}) {
    SmallVector<StringRef> entries;
    llvm::SplitString(list, entries);
    for (StringRef entry : entries) {
      SmallVector<StringRef> forms;
      auto [names, values] = entry.split('=');
      names.split(forms, '|');
      bool hasShortForm = forms.size() > 1 && !forms[1].starts_with("--");
      Spelling spelling{forms[0], hasShortForm ? forms[1] : "", entry.contains('='), isQuiet};
      values.split(spelling.quietValues, ',', -1, /*KeepEmpty=*/false);
      for (StringRef form : forms)
        spellings[form.starts_with("--") ? form.drop_front(2) : form] = spelling;
    }
  }
}

const Spelling *Dialect::find(StringRef written) const {
  auto found = spellings.find(written);
  return found == spellings.end() ? nullptr : &found->second;
}

bool Dialect::takes(StringRef keyword) const {
  return !llvm::is_contained({"version", "other_args", "preset", "gpus"}, keyword) &&
         signature.find(keyword).has_value();
}

/// What follows a dot is a key of a JSON value, and stays as it is.
std::string Dialect::longNameOf(StringRef written) const {
  StringRef stem = written.split('.').first;
  std::string keys = written.drop_front(stem.size()).str();
  std::string name = stem.consume_front("--") ? dashed(stem) : stem.str();
  if (const Spelling *known = find(name))
    return known->name.str() + keys;
  // Python's argparse takes any start of an option that no other shares.
  constexpr size_t ShortestStart = 8;
  SmallVector<StringRef> meant;
  if (this == &vllmDialect() && name.size() >= ShortestStart && !takes(keywordOf(name)))
    for (const Parameter &parameter : signature.parameters)
      if (takes(parameter.name) && parameter.name.starts_with(keywordOf(name)))
        meant.push_back(parameter.name);
  return (meant.size() == 1 ? dashed(meant[0]) : name) + keys;
}

static bool isOption(StringRef word) {
  StringRef name = word.split('=').first;
  return name.size() > 1 && name[0] == '-' && !llvm::isDigit(name[1]) && name[1] != '.' &&
         !name.contains(' ') && name.split('.').first != "--";
}

static bool takesSeveral(StringRef name) {
  return llvm::is_contained({"api-key", "served-model-name", "lora-modules", "ignore-patterns",
                             "allowed-media-domains", "collect-detailed-traces"},
                            name);
}

std::vector<Given> Dialect::read(ArrayRef<Word> words) const {
  std::vector<Given> options;
  while (!words.empty()) {
    const Word &word = words.consume_front();
    if (!isOption(word.text)) {
      options.push_back({"", {word}});
      continue;
    }
    auto [written, joined] = StringRef(word.text).split('=');
    if (written.find_first_of("$`") != StringRef::npos)
      word.known("an option's name");
    Given &option = options.emplace_back(longNameOf(written));
    if (written.size() < word.text.size()) {
      option.values.push_back({joined.str(), word.unexpanded});
      continue;
    }
    const Spelling *known = find(option.name);
    bool isSwitch = known ? !known->takesValue
                          : !StringRef(option.name).contains('.') &&
                                startsWithAny(option.name, {"no-", "enable-", "disable-"});
    // Only some options take several values, and a variable after the first may hold anything.
    bool isSingle = takes(keywordOf(option.name)) || StringRef(option.name).contains('.') ||
                    (known && !takesSeveral(option.name));
    while (!words.empty() && !isOption(words[0].text) &&
           (!isSwitch || truthOf(words[0].text).has_value()) &&
           (option.values.empty() || (!isSingle && words[0].unexpanded.empty())))
      option.values.push_back(words.consume_front());
    // A secret may begin with a dash.
    if (option.values.empty() && !isSwitch && namesSecret(option.name) && !words.empty() &&
        !words[0].text.starts_with("--") && !find(words[0].text))
      option.values.push_back(words.consume_front());
  }
  return options;
}

bool Dialect::isQuiet(const Given &option) const {
  StringRef name = StringRef(option.name).split('.').first;
  const Spelling *known = find(name) ? find(name) : find(negationOf(name));
  return known && known->isQuiet &&
         (known->quietValues.empty() ||
          (option.values.size() == 1 &&
           llvm::is_contained(known->quietValues, option.values[0].text)));
}

const Dialect &dialectOf(StringRef call) {
  return call == vllmDialect().call ? vllmDialect() : llamaDialect();
}

} // namespace willfit::commands
