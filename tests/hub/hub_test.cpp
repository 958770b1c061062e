#include <gmock/gmock.h>
#include <sys/wait.h>

#include <ferry/hub.hpp>
#include <ferry/settings.hpp>

#include "mock_server.hpp"
#include "platform/lock_file.hpp"
#include "plugins/curl_library.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

const std::string first_commit(40, 'a'), second_commit(40, 'b');
// As `git hash-object` and `sha256sum` give them.
const std::string config_etag = "4a036f56bb619924ec4189bd84ed716c766971ae";
const std::string empty_etag = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";
const std::string weights_etag = "a1feacf0d812ba4d0b0e463ed45bbd583cea1de55c54693116754b30b5794745";
const std::string config = "{\"a\": 1}";

const std::string& weights() {
  static const std::string bytes = [] {
    std::string made(3 << 20, '\0');
    for (size_t i = 0; i < made.size(); ++i) made[i] = static_cast<char>(i % 251);
    return made;
  }();
  return bytes;
}

/// The message of the FileError that it throws.
std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const FileError& error) {
    return error.what();
  }
  return "nothing was thrown";
}

Reply ranged(Request& request, const std::string& bytes) {
  const std::string& range = request.headers["Range"];
  if (range.empty()) return {.body = bytes};
  const size_t from = std::stoul(range.substr(range.find('=') + 1));
  if (from >= bytes.size()) return {.status = 416};
  const std::string whole = std::to_string(bytes.size() - 1) + "/" + std::to_string(bytes.size());
  return {
      206, {{"Content-Range", "bytes " + std::to_string(from) + "-" + whole}}, bytes.substr(from)};
}

/// The model "owner/model", served as the hub serves one: small files through a redirect within
/// the hub, and the weights through one to a store on another host.
class Hub : public ::testing::Test {
 protected:
  using Change = std::function<void(Request&, Reply&)>;

  void SetUp() override {
    for (const char* variable :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN",
          "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE",
          "TRANSFORMERS_OFFLINE", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT",
          "XDG_CACHE_HOME", "http_proxy"})
      ::unsetenv(variable);
    set("no_proxy", "*");
    set("HF_HOME", scratch.folder());
    set("HF_ENDPOINT", hub.url() + "/");
  }

  static void set(const char* variable, const std::string& value) {
    ::setenv(variable, value.c_str(), 1);
  }

  std::string cached(const std::string& path) const {
    return scratch.path("hub/models--owner--model/" + path);
  }
  std::string partial() const { return cached("blobs/" + weights_etag + ".incomplete"); }
  void leave_partial(const std::string& bytes) const {
    scratch.write("hub/models--owner--model/blobs/" + weights_etag + ".incomplete", bytes);
  }
  bool has_weights() const {
    return fs::exists(cached("blobs/" + weights_etag)) ||
           fs::is_symlink(cached("snapshots/" + first_commit + "/model.safetensors"));
  }
  static void open() { const ModelFiles files("owner/model"); }
  static void fetch_weights() {
    EXPECT_TRUE(contents_of(ModelFiles("owner/model").path("model.safetensors")) == weights());
  }

  Reply answer(Request& request) const {
    if (request.path == "/small") return ranged(request, config);
    const std::string start = "/owner/model/resolve/";
    const size_t at = request.path.find(start);
    if (at == std::string::npos) return {401, {{"X-Error-Code", "RepoNotFound"}}};
    const std::string rest = request.path.substr(at + start.size());
    const std::string revision = rest.substr(0, rest.find('/'));
    const std::string file = rest.substr(revision.size() + 1);
    const std::string commit = revision == "main"            ? head
                               : revision == "refs%2Fpr%2F1" ? second_commit
                                                             : revision;
    if (commit.size() != 40) return {404, {{"X-Error-Code", "RevisionNotFound"}}};
    Reply reply = {404, {{"X-Error-Code", "EntryNotFound"}}};
    if (file == "config.json" || file == "a%20b/c%23.json") {
      reply = {
          307, {{"Location", "/small"}, {"X-Linked-ETag", "W/\"" + config_etag + '"'}}, "Go on"};
    } else if (file == "empty") {
      reply = {200, {{"ETag", '"' + empty_etag + '"'}}};
    } else if (file == "model.safetensors") {
      reply = {302,
               {{"Location", store.url() + "/large?signature=secret"},
                {"X-Linked-ETag", '"' + weights_etag + '"'},
                {"X-Linked-Size", std::to_string(weights().size())}}};
    }
    reply.headers["X-Repo-Commit"] = commit;
    return reply;
  }

  const Scratch scratch;
  std::string head = first_commit;
  Change at_hub, at_store;
  MockServer store{[this](Request& request) {
    Reply reply = ranged(request, weights());
    if (at_store) at_store(request, reply);
    return reply;
  }};
  MockServer hub{[this](Request& request) {
    Reply reply = answer(request);
    if (at_hub) at_hub(request, reply);
    return reply;
  }};
};

TEST_F(Hub, FillsTheCacheInHuggingFacesLayout) {
  const ModelFiles files("owner/model");
  EXPECT_EQ(files.folder(), cached("snapshots/" + first_commit));
  EXPECT_EQ(files.path("config.json"), files.folder() + "/config.json");
  EXPECT_EQ(contents_of(files.path("config.json")), config);
  EXPECT_EQ(fs::read_symlink(files.path("a b/c#.json")), "../../../blobs/" + config_etag);
  EXPECT_EQ(fs::read_symlink(files.path("model.safetensors")), "../../blobs/" + weights_etag);
  EXPECT_TRUE(contents_of(files.path("model.safetensors")) == weights());
  EXPECT_EQ(fs::file_size(files.path("empty")), 0);
  EXPECT_EQ(contents_of(cached("refs/main")), first_commit);
  EXPECT_FALSE(fs::exists(partial()));

  EXPECT_EQ(files.find("sub/none.json"), std::nullopt);
  EXPECT_TRUE(fs::exists(cached(".no_exist/" + first_commit + "/sub/none.json")));
  EXPECT_THAT(failure_of([&] { files.path("none"); }), HasSubstr("owner/model has no file none"));
}

TEST_F(Hub, AsksLittleOnceTheFilesAreCached) {
  const auto requests_for = [&](const std::string& revision) {
    const ModelFiles files("owner/model", {.revision = revision});
    EXPECT_TRUE(files.find("config.json") && files.find("model.safetensors") && !files.find("no"));
    return hub.take_requests().size() + store.take_requests().size();
  };
  requests_for("main");
  EXPECT_EQ(requests_for("main"), 1);
  EXPECT_EQ(requests_for(first_commit), 0);
  set("HF_HUB_OFFLINE", "yes");
  EXPECT_EQ(requests_for("main"), 0);
}

TEST_F(Hub, KeepsToOneCommit) {
  fetch_weights();
  const ModelFiles before("owner/model");
  head = second_commit;
  EXPECT_THAT(before.path("config.json"), HasSubstr(first_commit));
  store.take_requests();
  EXPECT_THAT(ModelFiles("owner/model").path("model.safetensors"), HasSubstr(second_commit));
  EXPECT_TRUE(store.take_requests().empty()) << "Both commits have the same blob.";
  EXPECT_EQ(contents_of(cached("refs/main")), second_commit);
  ModelFiles("owner/model", {.revision = "refs/pr/1"}).path("config.json");
  EXPECT_EQ(contents_of(cached("refs/refs/pr/1")), second_commit);

  at_hub = [](Request&, Reply& reply) { reply.headers["X-Repo-Commit"] = second_commit; };
  EXPECT_THAT(failure_of([&] { before.find("empty"); }), HasSubstr("not from " + first_commit));
}

TEST_F(Hub, UsesTheCacheWhenTheServerIsDownOrSilent) {
  fetch_weights();
  set("HF_HUB_ETAG_TIMEOUT", "1");
  at_hub = [](Request&, Reply& reply) { reply.stalls = true; };
  fetch_weights();
  hub.go_down();
  const ModelFiles files("owner/model");
  EXPECT_TRUE(files.find("model.safetensors"));
  std::string warning;
  set_warning_handler([&](const std::string& text) { warning = text; });
  EXPECT_EQ(files.find("config.json"), std::nullopt);
  set_warning_handler({});
  EXPECT_THAT(warning, HasSubstr("config.json of owner/model is not in the cache"));
  EXPECT_THAT(failure_of([&] { files.path("config.json"); }), HasSubstr(hub.url() + " failed"));
  EXPECT_THAT(failure_of([] { ModelFiles("owner/other"); }),
              AllOf(HasSubstr("no folder owner/other"), HasSubstr(hub.url() + " failed")));
  set("HF_HUB_OFFLINE", "1");
  EXPECT_THAT(failure_of([] { ModelFiles("owner/other"); }), HasSubstr("HF_HUB_OFFLINE is set"));
}

TEST_F(Hub, OfflineItWarnsOfAFileThatWasNeverAskedFor) {
  fetch_weights();
  ASSERT_EQ(ModelFiles("owner/model").find("no"), std::nullopt);
  set("HF_HUB_OFFLINE", "1");
  const ModelFiles files("owner/model");
  std::vector<std::string> warnings;
  set_warning_handler([&](const std::string& text) { warnings.push_back(text); });
  EXPECT_EQ(files.find("no"), std::nullopt);
  EXPECT_EQ(files.find("modules.json"), std::nullopt);
  set_warning_handler({});
  EXPECT_THAT(warnings, ::testing::ElementsAre(HasSubstr("modules.json of owner/model is not")));
}

TEST_F(Hub, ResumesWhatWasCutShort) {
  at_store = [](Request&, Reply& reply) { reply.bytes_sent = 1000; };
  EXPECT_THAT(failure_of(fetch_weights),
              AllOf(HasSubstr("model.safetensors of owner/model"), Not(HasSubstr("secret")),
                    HasSubstr("cut short after 2000 of 3145728 bytes")));
  EXPECT_FALSE(has_weights());
  store.take_requests();
  at_store = [](Request&, Reply& reply) { reply.bytes_sent = 1 << 20; };
  fetch_weights();
  std::vector<Request> requests = store.take_requests();
  ASSERT_EQ(requests.size(), 3);
  EXPECT_EQ(requests[0].headers["Range"], "bytes=2000-");
}

TEST_F(Hub, StartsAgainWhereItCannotResume) {
  const std::string start = weights().substr(0, 500);
  const std::pair<std::string, Change> cases[] = {
      {"not the weights", {}},
      {weights() + "more", {}},
      {weights(), [](Request&, Reply& reply) { reply = {.status = 500}; }},
      {start, [](Request&, Reply& reply) { reply = {.body = weights()}; }},
      {start, [](Request&, Reply& reply) { reply.status = reply.status == 206 ? 416 : 200; }}};
  for (const auto& [left, change] : cases) {
    fs::remove_all(scratch.path("hub"));
    leave_partial(left);
    at_store = change;
    fetch_weights();
  }
}

TEST_F(Hub, ABadDownloadNeverEntersTheSnapshot) {
  set("HF_HUB_DOWNLOAD_TIMEOUT", "1");
  const std::pair<Change, const char*> cases[] = {
      {[](Request&, Reply& reply) { reply.body[7] ^= 1; },
       "corrupt, and was thrown away: its SHA-256"},
      {[](Request&, Reply& reply) { reply.body += "x"; }, "more than its 3145728 bytes"},
      {[](Request&, Reply& reply) { reply = {.body = "<html>"}; }, "cut short after 6 of"},
      {[](Request&, Reply& reply) {
         reply = {403, {}, std::string(2 << 20, 'x')};
       },
       "status 403"},
      {[](Request&, Reply& reply) { reply.status = 206; }, "the range \"\" of model.safetensors"},
      {[](Request&, Reply& reply) {
         reply = {302, {{"Location", "/again"}}};
       },
       "10 redirects"},
      {[&](Request&, Reply& reply) {
         reply = {302, {{"Location", "file://" + scratch.path("x")}}};
       },
       "other than HTTP"},
      {[](Request&, Reply& reply) { reply.bytes_sent = 10, reply.stalls = true; }, "timed out"}};
  for (const auto& [change, message] : cases) {
    fs::remove(partial());
    at_store = change;
    EXPECT_THAT(failure_of(fetch_weights), HasSubstr(message));
    EXPECT_FALSE(has_weights());
  }
  at_hub = [](Request& request, Reply& reply) {
    if (request.path == "/small") reply.body[0] = '[';
  };
  EXPECT_THAT(failure_of([] { ModelFiles("owner/model").find("config.json"); }),
              HasSubstr("git SHA-1"));
  EXPECT_FALSE(fs::exists(cached("blobs/" + config_etag + ".incomplete")));
  at_hub = [](Request&, Reply& reply) { reply.headers["X-Linked-Size"] = "9000000000000000000"; };
  EXPECT_THAT(failure_of(fetch_weights), HasSubstr("Make room"));
}

TEST_F(Hub, MendsADamagedCache) {
  fetch_weights();
  fs::remove(cached("blobs/" + weights_etag));
  fetch_weights();
  fs::remove_all(cached("snapshots"));
  fs::resize_file(cached("blobs/" + weights_etag), 5);
  scratch.write("hub/models--owner--model/refs/main", "../..");
  fetch_weights();
  EXPECT_EQ(contents_of(cached("refs/main")), first_commit);
}

TEST_F(Hub, ReportsProgressAndCanBeCancelled) {
  struct Cancelled {};
  std::vector<FetchProgress> seen;
  bool cancels = true;
  const auto note = [&](const FetchProgress& progress) {
    if (cancels && progress.bytes > 0) throw Cancelled();
    seen.push_back(progress);
  };
  const ModelFiles files("owner/model", {.on_progress = note});
  EXPECT_THROW(files.find("model.safetensors"), Cancelled);
  EXPECT_FALSE(has_weights());
  const auto kept = static_cast<int64_t>(fs::file_size(partial()));
  cancels = false;
  seen.clear();
  files.path("model.safetensors");
  ASSERT_GE(seen.size(), 3);
  EXPECT_GT(kept, 0);
  EXPECT_EQ(seen.front().bytes, kept);
  EXPECT_TRUE(std::ranges::is_sorted(seen, {}, &FetchProgress::bytes));
  EXPECT_EQ(std::ranges::count(seen, 3 << 20, &FetchProgress::bytes), 1);
  EXPECT_EQ(std::ranges::count(seen, 3 << 20, &FetchProgress::total), seen.size());
  EXPECT_EQ(seen.back().file, "model.safetensors");
  seen.clear();
  files.path("model.safetensors");
  EXPECT_TRUE(seen.empty());
}

TEST_F(Hub, WaitsForWhoeverHoldsTheLock) {
  const std::string path = "hub/.locks/models--owner--model/" + weights_etag + ".lock";
  core::LockFile other;
  ASSERT_FALSE(other.take(scratch.write(path, "")));
  const auto finish = [&](const FetchProgress&) {
    scratch.write("hub/models--owner--model/blobs/" + weights_etag, weights());
    other.release();
  };
  ModelFiles("owner/model", {.on_progress = finish}).path("model.safetensors");
  EXPECT_TRUE(has_weights());
  EXPECT_TRUE(store.take_requests().empty());
}

TEST_F(Hub, ThreadsAndProcessesFetchAFileOnce) {
  const ModelFiles files("owner/model");
  const auto is_right = [&] { return contents_of(files.path("model.safetensors")) == weights(); };
  const pid_t child = ::fork();
  if (child == 0) ::_exit(is_right() ? 0 : 1);
  std::thread other([&] { EXPECT_TRUE(is_right()); });
  EXPECT_TRUE(is_right());
  other.join();
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(store.take_requests().size(), 1);
}

TEST_F(Hub, SendsTheTokenOnlyToTheEndpoint) {
  const auto expect_sent = [&](const std::string& expected) {
    fs::remove_all(scratch.path("hub"));
    ModelFiles("owner/model").path("config.json");
    fetch_weights();
    for (Request& request : hub.take_requests())
      EXPECT_EQ(request.headers["Authorization"], expected) << request.path;
    std::vector<Request> elsewhere = store.take_requests();
    ASSERT_EQ(elsewhere.size(), 1);
    EXPECT_EQ(elsewhere[0].headers["Authorization"], "");
  };
  expect_sent("");
  scratch.write("token", "hf_file\n");
  expect_sent("Bearer hf_file");
  set("HF_TOKEN", "hf_variable\r\n");
  expect_sent("Bearer hf_variable");
  set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  expect_sent("");
}

TEST_F(Hub, AnOriginIsASchemeAHostAndAPort) {
  auto& library = static_cast<core::CurlLibrary&>(core::extension_named("curl"));
  const std::pair<const char*, const char*> cases[] = {
      {"HTTPS://Hub.Example:443/a", "https://hub.example"},
      {"http://hub.example:443/a", "http://hub.example:443"},
      {"http://hub.example/a", "http://hub.example"},
      {"https://hub.example@other.example/", "https://other.example"},
      {"https://other.example#@hub.example/", "https://other.example"},
      {"ftp://hub.example/", ""}};
  for (const auto& [url, origin] : cases) EXPECT_EQ(library.origin_of(url), origin);
}

TEST_F(Hub, GoesThroughAProxy) {
  MockServer proxy([&](Request& request) { return answer(request); });
  set("no_proxy", "");
  ::unsetenv("NO_PROXY");
  set("http_proxy", proxy.url());
  EXPECT_TRUE(ModelFiles("owner/model").find("empty"));
  EXPECT_EQ(proxy.take_requests().size(), 2);
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, WorksWithAPlainMirror) {
  int faults = 1;
  at_hub = [&](Request& request, Reply& reply) {
    reply = {.status = faults-- > 0 ? 503 : 404};
    if (request.path == "/api/models/owner/model/revision/main")
      reply = {.body = R"({"siblings": [{"sha": 1}], "sha": ")" + first_commit + "\"}"};
    if (request.path.ends_with("/notes"))
      reply = {.headers = {{"ETag", "\"5e-1\""}}, .body = "text", .has_length = false};
  };
  const ModelFiles files("owner/model");
  EXPECT_EQ(contents_of(files.path("notes")), "text");
  EXPECT_EQ(files.find("config.json"), std::nullopt);
  EXPECT_FALSE(fs::exists(cached(".no_exist"))) << "A bare 404 says nothing of the commit.";
}

TEST_F(Hub, RefusalsSayWhatToDo) {
  EXPECT_THAT(failure_of([] { ModelFiles("owner/modle"); }),
              AllOf(HasSubstr("no folder owner/modle"), HasSubstr("private, set HF_TOKEN")));
  EXPECT_THAT(failure_of([] { ModelFiles("owner/model", {.revision = "v9"}); }),
              HasSubstr("no branch, tag or commit \"v9\""));
  set("HF_TOKEN", "hf_secret");
  const std::pair<Reply, std::string> cases[] = {
      {{403, {{"X-Error-Code", "GatedRepo"}}}, "Accept its terms at " + hub.url() + "/owner/model"},
      {{401, {{"X-Error-Message", "Invalid credentials in Authorization header"}}},
       "does not accept the token in HF_TOKEN"},
      {{404}, "check that the token in HF_TOKEN may read it"},
      {{429}, "Try again later"},
      {{502}, "HTTP status 502"},
      {{200, {}, "<html>Sign in to this network"}, "Check HF_ENDPOINT"}};
  for (const auto& [given, message] : cases) {
    at_hub = [&given = given](Request&, Reply& reply) { reply = given; };
    EXPECT_THAT(failure_of(open), AllOf(HasSubstr(message), Not(HasSubstr("hf_secret"))));
  }
  set("HF_ENDPOINT", "not a URL");
  EXPECT_THAT(failure_of(open), HasSubstr("HF_ENDPOINT must be a URL"));
  EXPECT_TRUE(scratch.names().empty());
}

TEST_F(Hub, NoNameLeavesTheCache) {
  const ModelFiles files("owner/model");
  hub.take_requests();
  for (const std::string& name : std::vector<std::string>{
           "", "..", "../x", "a/../../x", scratch.path("x"), "a//b", "a\\b", "a\nb", {"a\0b", 3}}) {
    EXPECT_THAT(failure_of([&] { files.find(name); }), HasSubstr("not the name of a file"));
    EXPECT_THAT(failure_of([&] { ModelFiles(scratch.folder()).path(name); }),
                HasSubstr("not the name of a file"));
    EXPECT_THAT(failure_of([&] { ModelFiles("owner/model", {.revision = name}); }),
                HasSubstr("not the name of a branch"));
  }
  EXPECT_TRUE(hub.take_requests().empty());
  for (const std::string name : {"../../../x", "..", "a/b", "x.incomplete"}) {
    at_hub = [&](Request&, Reply& reply) { reply.headers["X-Linked-ETag"] = name; };
    EXPECT_THAT(failure_of([&] { files.find("config.json"); }), HasSubstr("the ETag"));
    at_hub = [&](Request&, Reply& reply) { reply.headers["X-Repo-Commit"] = name; };
    EXPECT_THAT(failure_of([] { ModelFiles("owner/model", {.revision = "refs/pr/1"}); }),
                HasSubstr("the commit"));
  }
  EXPECT_EQ(scratch.names(), std::set<std::string>{"hub"});
}

TEST_F(Hub, AFolderNeverTouchesTheNetwork) {
  const std::string file = scratch.write("model/sub/config.json", config);
  const ModelFiles files(scratch.path("model"));
  EXPECT_EQ(files.folder(), scratch.path("model"));
  EXPECT_EQ(files.path("sub/config.json"), file);
  EXPECT_EQ(files.find("sub"), std::nullopt);
  EXPECT_THAT(failure_of([&] { files.path("vocab.txt"); }),
              HasSubstr(files.folder() + " has no file vocab.txt"));
  EXPECT_THAT(failure_of([&] { const ModelFiles other(file); }), HasSubstr("is a file"));
  for (const char* path :
       {"./absent", "../absent", "/absent", "absent/", "a/b/c", "~/a", "a--b", ""})
    EXPECT_THAT(failure_of([&] { const ModelFiles other(path); }),
                HasSubstr("There is no folder \""));
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, FindsTheCacheAsHuggingFaceDoes) {
  const auto expect_cache = [&](const std::string& folder) {
    EXPECT_EQ(ModelFiles("owner/model").folder(),
              scratch.path(folder + "/models--owner--model/snapshots/" + first_commit));
  };
  ::unsetenv("HF_HOME");
  set("HOME", scratch.folder());
  expect_cache(".cache/huggingface/hub");
  set("XDG_CACHE_HOME", scratch.path("xdg"));
  expect_cache("xdg/huggingface/hub");
  set("HF_HOME", "~/home");
  expect_cache("home/hub");
  set("HF_HUB_CACHE", scratch.path("own"));
  expect_cache("own");
  set("HF_HUB_CACHE", scratch.write("file", ""));
  EXPECT_THAT(failure_of(open), HasSubstr("another place for the cache"));
}

TEST_F(Hub, WithoutLibcurlOnlyTheCacheWorks) {
  // The child starts afresh, so it has not loaded the module yet.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto without_libcurl = [&] {
    set("FERRY_DISABLE", "curl");
    const std::string message = failure_of(open);
    scratch.write("hub/models--owner--model/refs/main", first_commit);
    scratch.write("hub/models--owner--model/snapshots/" + first_commit + "/config.json", config);
    std::cerr << message << contents_of(ModelFiles("owner/model").path("config.json"));
    fs::remove_all(scratch.folder());
    std::_Exit(0);
  };
  EXPECT_EXIT(without_libcurl(), ::testing::ExitedWithCode(0),
              AllOf(HasSubstr("libcurl cannot be used"), HasSubstr("FERRY_DISABLE." + config)));

  const std::string doctor =
      beside_program("../bin/ferry") + " doctor --require curl >/dev/null 2>&1";
  EXPECT_EQ(std::system(("FERRY_DISABLE=opencl,vulkan,cuda " + doctor).c_str()), 0);
  EXPECT_NE(std::system(("FERRY_DISABLE=opencl,vulkan,cuda,curl " + doctor).c_str()), 0);
}

}  // namespace
}  // namespace ferry::testing
