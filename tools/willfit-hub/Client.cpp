// It uses nothing of libcurl's that is newer than 7.68, since the user's system supplies it.
#include "Client.h"

#include "Hub/Name.h"
#include "Support/Limits.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::hub {

static constexpr int MostRedirects = 10;
/// A server that sends less than this in a second counts as stalled.
static constexpr long LeastBytesPerSecond = 1000;

/// `scheme://host[:port]`, with no password. Empty unless it is an HTTP or HTTPS address.
static std::string originOf(const std::string &address) {
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, address.c_str(), 0) != CURLUE_OK)
    return "";
  auto part = [&](CURLUPart which) {
    char *text = nullptr;
    curl_url_get(url.get(), which, &text, CURLU_NO_DEFAULT_PORT);
    std::string lowered = StringRef(text).lower();
    curl_free(text);
    return lowered;
  };
  std::string scheme = part(CURLUPART_SCHEME);
  std::string port = part(CURLUPART_PORT);
  if (scheme != "http" && scheme != "https")
    return "";
  return scheme + "://" + part(CURLUPART_HOST) + (port.empty() ? "" : ":" + port);
}

static size_t receiveHeader(const char *bytes, size_t /*one*/, size_t count, Response *response) {
  auto [name, value] = StringRef(bytes, count).split(':');
  if (name.equals_insensitive("x-repo-commit") || name.starts_with_insensitive("x-error-") ||
      name.equals_insensitive("ratelimit") || name.equals_insensitive("retry-after") ||
      name.equals_insensitive("content-range"))
    response->headers[name.lower()] = value.trim();
  return count;
}

static size_t receiveBody(const char *bytes, size_t /*one*/, size_t count, Response *response) {
  size_t room = response->mostBytes - response->body.size();
  response->isTooLarge = count > room;
  response->body.append(bytes, std::min(count, room));
  return response->isTooLarge ? 0 : count;
}

Client::Client(const Token &token) : endpointOrigin(originOf(endpoint())) {
  if (endpointOrigin.empty())
    throw FetchError{"HF_ENDPOINT is not an address that begins with `https://` or `http://`"};
  if (!llvm::all_of(token.secret, llvm::isPrint))
    throw FetchError{fmt::format("the token in {} has characters that no token has", token.source)};
  if (!token.secret.empty())
    authorization.reset(
        curl_slist_append(nullptr, ("Authorization: Bearer " + token.secret).c_str()));
  if (int seconds = 0;
      llvm::to_integer(variable("HF_HUB_DOWNLOAD_TIMEOUT"), seconds) && seconds > 0)
    patienceSeconds = seconds;
  curl_easy_setopt(curl.get(), CURLOPT_CONNECTTIMEOUT, patienceSeconds);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_TIME, patienceSeconds);
  curl_easy_setopt(curl.get(), CURLOPT_LOW_SPEED_LIMIT, LeastBytesPerSecond);
  curl_easy_setopt(curl.get(), CURLOPT_USERAGENT, "willfit/" WILLFIT_VERSION);
  curl_easy_setopt(curl.get(), CURLOPT_HEADERFUNCTION, receiveHeader);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, receiveBody);
  if (std::string certificates = variable("SSL_CERT_FILE"); !certificates.empty())
    curl_easy_setopt(curl.get(), CURLOPT_CAINFO, certificates.c_str());
}

Response Client::request(const std::string &url, const std::string &origin, size_t mostBytes) {
  Response response{
      .origin = origin, .isFromEndpoint = origin == endpointOrigin, .mostBytes = mostBytes};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_HTTPHEADER,
                   response.isFromEndpoint ? authorization.get() : nullptr);
  curl_easy_setopt(curl.get(), CURLOPT_HEADERDATA, &response);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &response);
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, detail.data());
  CURLcode result = curl_easy_perform(curl.get());
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, nullptr);
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &response.status);
  if (result == CURLE_OK || response.isTooLarge)
    return response;
  if (result == CURLE_OPERATION_TIMEDOUT)
    throw FetchError{fmt::format("the connection to {} timed out after {} s; check the network, or "
                                 "raise HF_HUB_DOWNLOAD_TIMEOUT",
                                 origin, patienceSeconds)};
  throw FetchError{fmt::format("the network connection to {} {}: {}", origin,
                               response.status ? "broke" : "failed",
                               detail[0] ? detail.data() : curl_easy_strerror(result))};
}

Response Client::get(StringRef path, std::optional<Range> range) {
  // A range of a compressed body would not be a range of the file.
  curl_easy_setopt(curl.get(), CURLOPT_ACCEPT_ENCODING, range ? nullptr : "");
  curl_easy_setopt(curl.get(), CURLOPT_RANGE,
                   range ? fmt::format("{}-{}", range->begin, range->end - 1).c_str() : nullptr);
  std::string url = endpoint() + path.str();
  std::string commit;
  for (int redirects = 0; redirects <= MostRedirects; ++redirects) {
    std::string origin = originOf(url);
    if (origin.empty())
      throw FetchError{endpointOrigin + " redirects to what is not an HTTP address"};
    Response response = request(url, origin, range ? range->end : limits::FileBytes);
    if (std::string said = response.headers.lookup("x-repo-commit");
        commit.empty() && isCommit(said))
      commit = said;
    const char *next = nullptr;
    curl_easy_getinfo(curl.get(), CURLINFO_REDIRECT_URL, &next);
    if (!next) {
      response.commit = commit;
      return response;
    }
    url = next;
  }
  throw FetchError{fmt::format("{} redirects more than {} times", endpointOrigin, MostRedirects)};
}

} // namespace willfit::hub
