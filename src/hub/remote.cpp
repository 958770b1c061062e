#include "hub/remote.hpp"

#include <fmt/format.h>

#include <charconv>
#include <thread>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "hub/names.hpp"
#include "platform/forks.hpp"

namespace ferry::hub {
namespace {

core::CurlLibrary& library_for(const std::string& model) {
  const core::ExtensionStatus status = core::extension_status("curl");
  if (status.functional) return static_cast<core::CurlLibrary&>(core::extension_named("curl"));
  throw FileError(
      fmt::format("There is no folder {}, and libcurl cannot be used to fetch it: {}. {}", model,
                  status.reason, status.fix));
}

/// The number with which the text starts.
std::optional<int64_t> count_in(std::string_view text) {
  int64_t count = -1;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count >= 0 ? std::optional(count) : std::nullopt;
}

std::string without_quotes(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

/// A mirror may give a bare 404.
bool lacks_file(const core::HttpResponse& response) {
  const std::string code = response.header("x-error-code");
  return response.status == 404 && (code.empty() || code == "EntryNotFound");
}

}  // namespace

Remote::Remote(Settings settings, std::string model, std::string revision)
    : settings_(std::move(settings)),
      model_(std::move(model)),
      revision_(std::move(revision)),
      library_(library_for(model_)),
      origin_(library_.origin_of(settings_.endpoint)) {
  if (origin_.empty())
    throw FileError("HF_ENDPOINT must be a URL, such as https://huggingface.co.");
}

std::string Remote::url_of(const std::string& revision, const std::string& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, model_, escaped(revision),
                     escaped(file, "/"));
}

Remote::Response Remote::send(const core::HttpRequest& request) {
  std::unique_ptr<core::HttpClient> client;
  {
    const core::Lock lock(mutex_);
    client = std::move(idle_client_);
    // A forked child shares its parent's connections, and may neither use nor shut them.
    if (forks_when_connected_ != core::fork_count()) std::ignore = client.release();
    forks_when_connected_ = core::fork_count();
  }
  if (client == nullptr) client = library_.client();
  Response response = client->send(request);
  const core::Lock lock(mutex_);
  idle_client_.swap(client);
  return response;
}

Remote::Response Remote::follow(core::HttpRequest request, const Watcher& is_enough) {
  constexpr int most_redirects = 10;
  // Sizes and ranges are then those of the file itself.
  request.headers.emplace_back("Accept-Encoding: identity");
  for (int redirects = 0; redirects <= most_redirects; ++redirects) {
    // Messages show no more of a URL than this, since the rest may hold a password or a signature.
    const std::string origin = library_.origin_of(request.url);
    if (origin.empty()) refuse_answer("a redirect to something other than HTTP or HTTPS");
    core::HttpRequest hop = request;
    const bool is_hub = origin == origin_;
    if (is_hub && !settings_.token.empty())
      hop.headers.push_back("Authorization: Bearer " + settings_.token);
    Response response = send(hop);
    const int status = response.status;
    // What a store of files refuses, such as a signature that has run out, says nothing of the
    // model.
    const bool may_pass =
        status >= 500 || status == 408 || (!is_hub && status >= 400 && status != 416);
    if (!response.failure.empty() || may_pass) {
      throw Unreachable(core::printable(
          response.failure.empty()
              ? fmt::format("{} answered with HTTP status {}", origin, status)
              : fmt::format("the connection to {} failed: {}", origin, response.failure)));
    }
    if ((is_enough && is_enough(response)) || response.redirect.empty()) return response;
    request.url = response.redirect;
  }
  refuse_answer(fmt::format("more than {} redirects", most_redirects));
}

Remote::Response Remote::ask(const core::HttpRequest& request, bool is_in_hurry,
                             const Watcher& is_enough) {
  try {
    return follow(request, is_enough);
  } catch (const Unreachable&) {
    if (is_in_hurry) throw;
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(250));
  return follow(request, is_enough);
}

std::string Remote::commit(bool is_in_hurry) {
  constexpr int hurried_seconds = 3;
  const int seconds = settings_.asking_seconds;
  // The hub names the commit in its answer about any file, even one that it does not have.
  const core::HttpRequest request = {
      .url = url_of(revision_, "config.json"),
      .timeout_seconds = is_in_hurry ? std::min(seconds, hurried_seconds) : seconds};
  const Response response = ask(request, is_in_hurry, [](const Response& step) {
    return !step.header("x-repo-commit").empty();
  });
  if (response.status >= 400 && !lacks_file(response)) refuse(response);
  std::string commit = response.header("x-repo-commit");
  if (commit.empty() && lacks_file(response)) commit = commit_by_api(request);
  if (!is_commit(commit) || (is_commit(revision_) && commit != revision_))
    refuse_answer("the commit " + shown(commit));
  return commit;
}

std::string Remote::commit_by_api(core::HttpRequest request) {
  std::string text;
  request.url =
      fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, model_, escaped(revision_));
  request.on_body = [&](const Response&, std::string_view bytes) {
    constexpr size_t longest = 16 << 20;
    if ((text += bytes).size() > longest) refuse_answer("an endless description");
  };
  if (const Response response = follow(request); response.status != 200) refuse(response);
  const auto is_shallow = [](int depth, auto /*event*/, auto& /*value*/) { return depth <= 1; };
  const core::Json description = core::Json::parse(text, is_shallow, false);
  const auto commit = description.find("sha");
  return commit != description.end() && commit->is_string() ? commit->get<std::string>() : "";
}

Lookup Remote::look_up(const std::string& commit, const std::string& file) {
  // A large file is a redirect to a store, whose own ETag is not the hash that the hub gives.
  std::string found_commit, etag, size;
  const auto note = [&](const Response& step) {
    if (found_commit.empty()) found_commit = step.header("x-repo-commit");
    if (etag.empty()) etag = step.header("x-linked-etag");
    if (size.empty()) size = step.header("x-linked-size");
    return !etag.empty() && !size.empty();
  };
  const Response response =
      ask({.url = url_of(commit, file), .timeout_seconds = settings_.asking_seconds}, false, note);
  if (!found_commit.empty() && found_commit != commit) {
    refuse_answer(fmt::format("{} from commit {}, not from {}", file, shown(found_commit), commit));
  }
  if (lacks_file(response)) return {.is_absent_for_good = !found_commit.empty()};
  if (response.status != 200 && response.redirect.empty()) refuse(response);
  etag = without_quotes(etag.empty() ? response.header("etag") : etag);
  if (!is_blob_name(etag)) refuse_answer(fmt::format("the ETag {} for {}", shown(etag), file));
  return {RemoteFile{etag, count_in(size.empty() ? response.header("content-length") : size)}};
}

void Remote::read(const std::string& commit, const std::string& file, int64_t offset,
                  const std::function<void(int64_t, std::string_view)>& take,
                  const std::function<void()>& on_wait) {
  core::HttpRequest request = {.url = url_of(commit, file),
                               .timeout_seconds = settings_.download_seconds,
                               .on_wait = on_wait};
  if (offset > 0) request.headers.push_back(fmt::format("Range: bytes={}-", offset));
  std::optional<int64_t> position;
  request.on_body = [&](const Response& response, std::string_view bytes) {
    if (!position) {
      position = response.status == 206 ? offset : 0;
      const std::string range = response.header("content-range");
      if (response.status == 206 && !range.starts_with(fmt::format("bytes {}-", offset)))
        refuse_answer(fmt::format("the range {} of {}, not from {}", shown(range), file, offset));
    }
    take(*position, bytes);
    *position += std::ssize(bytes);
  };
  const Response response = follow(request);
  constexpr int past_the_end = 416;
  if (response.status == past_the_end && offset > 0) return read(commit, file, 0, take, on_wait);
  if (response.status != 200 && response.status != 206) refuse(response);
}

void Remote::refuse(const Response& response) const {
  const std::string code = response.header("x-error-code");
  const std::string words = response.header("x-error-message");
  const int status = response.status;
  const bool has_token = !settings_.token.empty();
  const std::string token_advice =
      has_token ? fmt::format("check that the token in {} may read it", settings_.token_source)
                : fmt::format("set HF_TOKEN to a token from {}/settings/tokens", origin_);
  if (code == "GatedRepo") {
    throw FileError(fmt::format("{0} is a gated model. Accept its terms at {1}/{0}, and {2}.",
                                model_, origin_, token_advice));
  }
  if (code == "RevisionNotFound") {
    throw FileError(fmt::format("{0} has no branch, tag or commit {1}. {2}/{0} lists them.", model_,
                                shown(revision_), origin_));
  }
  if (status == 401 && has_token && words.starts_with("Invalid credentials")) {
    throw FileError(
        fmt::format("Cannot fetch {0}: {1} does not accept the token in {2}. Make another at "
                    "{1}/settings/tokens.",
                    model_, origin_, settings_.token_source));
  }
  const std::string answer =
      fmt::format("HTTP status {}{}", status, words.empty() ? "" : ", " + shown(words));
  // The hub does not tell a stranger whether a private model exists.
  if (status == 401 || status == 403 || status == 404) {
    throw FileError(fmt::format(
        "There is no folder {}, and {} offers no model of that name ({}). Check the spelling. If "
        "the model is private, {}.",
        model_, origin_, answer, token_advice));
  }
  constexpr int too_many_requests = 429;
  throw FileError(fmt::format("Cannot fetch {}: {} answered with {}.{}", model_, origin_, answer,
                              status != too_many_requests ? ""
                              : has_token                 ? " Try again later."
                                                          : " Try again later, or set HF_TOKEN."));
}

void Remote::refuse_answer(const std::string& fault) const {
  throw FileError(fmt::format(
      "Cannot fetch {}: {} answered with {}. Check HF_ENDPOINT, and any proxy on the way.", model_,
      origin_, fault));
}

}  // namespace ferry::hub
