#include "Refusal.h"

#include <llvm/Support/Regex.h>

namespace willfit::hub {

static constexpr StringRef HowToLogIn = "set HF_TOKEN or run `hf auth login`";

bool lacksFile(const Response &response) {
  std::string code = response.headers.lookup("x-error-code");
  return code == "EntryNotFound" ||
         (code.empty() && response.status == 404 && response.isFromEndpoint);
}

static std::string explainRateLimit(const Response &response, const Token &token) {
  std::string limit = response.headers.lookup("ratelimit");
  std::string retry = response.headers.lookup("retry-after");
  SmallVector<StringRef> seconds;
  bool saysWhen = llvm::Regex("; *t *= *([0-9]+)").match(limit, &seconds) ||
                  llvm::Regex("^([0-9]+)$").match(retry, &seconds);
  return fmt::format("the rate limit of {} is reached; try again {}{}", response.origin,
                     saysWhen ? fmt::format("in {} s", seconds[1]) : "later",
                     token.secret.empty() ? fmt::format(", or {}", HowToLogIn) : "");
}

std::string explainRefusal(const Response &response, const Name &name, const Token &token) {
  std::string code = response.headers.lookup("x-error-code");
  std::string message = response.headers.lookup("x-error-message");
  bool hasToken = !token.secret.empty();
  if (code == "RevisionNotFound")
    return fmt::format("it has no revision `{}`", name.revision);
  if (code == "GatedRepo")
    return fmt::format(
        "it is gated{} ask for access at {}/{}{}",
        hasToken ? fmt::format(", and the token in {} has no access;", token.source) : ";",
        response.origin, name.repository, hasToken ? "" : fmt::format(", then {}", HowToLogIn));
  if (message == "Access to this resource is disabled.")
    return "its repository is disabled";
  if (hasToken && message == "Invalid credentials in Authorization header")
    return fmt::format("the token in {} is invalid or has expired; {}", token.source, HowToLogIn);
  // To hide private models, the Hub answers a stranger with 401 for those that do not exist too.
  if (code == "RepoNotFound" ||
      (response.isFromEndpoint && (response.status == 401 || response.status == 404)))
    return fmt::format("the model is not found at {}; check the name, and if it is private, {}",
                       response.origin,
                       hasToken ? fmt::format("that the token in {} may read it", token.source)
                                : HowToLogIn.str());
  if (response.status == 429)
    return explainRateLimit(response, token);
  return fmt::format("{} {} (HTTP {}){}", response.origin,
                     response.status >= 500   ? "has a server error"
                     : response.status == 403 ? "forbids access"
                                              : "refuses",
                     response.status, message.empty() ? "" : ": " + message);
}

} // namespace willfit::hub
