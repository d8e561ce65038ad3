// HTTP to the Hub's endpoint, over one connection.
#pragma once

#include "Hub/Environment.h"

#include <llvm/ADT/StringMap.h>

#include <curl/curl.h>

namespace willfit::hub {

/// The message completes "cannot read NAME from the Hub: ".
struct FetchError {
  std::string message;
};

struct Response {
  long status = 0;
  /// Who gave the status: the endpoint's origin, or one that it redirected to.
  std::string origin;
  bool isFromEndpoint = true;
  /// By their names in lower case.
  llvm::StringMap<std::string> headers;
  /// What the endpoint said the revision stands for. It may be empty.
  std::string commit;
  std::string body;
  /// The body passed the limit on files, and is cut short.
  bool isTooLarge = false;
};

class Client {
public:
  /// Throws FetchError, as `get` does when no response comes.
  explicit Client(const Token &token);
  /// Follows redirects. The token goes only to the endpoint's scheme, host and port.
  Response get(StringRef path);

private:
  Response request(const std::string &url, const std::string &origin);

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl{curl_easy_init(), curl_easy_cleanup};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> authorization{nullptr,
                                                                            curl_slist_free_all};
  std::string endpointOrigin;
  long patienceSeconds = 10;
};

} // namespace willfit::hub
