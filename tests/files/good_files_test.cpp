// No save or load replaces something good by something that is not finite or does not fit.

#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "platform/files.hpp"
#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

namespace fs = std::filesystem;

struct Masked {
  Dense dense{1, 2};
  BatchNorm norm{2};
  Tensor mask = Tensor({0.F, -inf}, {2});
  State cache{mask}, best{full({}, inf)};
  FERRY_LAYER(dense, norm, mask, cache, best)
};

void spoil(const TensorCell& cell, float value) { cell.set(full_like(cell, value)); }

TEST(GoodFiles, AreNotReplacedByValuesThatAreNotFinite) {
  const std::pair<std::function<void(Masked&)>, std::string> cases[] = {
      {[](Masked& m) { spoil(m.dense.weight, nan); }, "dense.weight"},
      {[](Masked& m) { spoil(m.dense.bias, -inf); }, "dense.bias"},
      {[](Masked& m) { spoil(m.norm.running_var, inf); }, "norm.running_var"},
      {[](Masked& m) { spoil(m.cache, nan); }, "cache"}};
  on_every_target([&](const Target& on) {
    if (on.compiled) return;
    for (const auto& [mishap, name] : cases) {
      const Scratch scratch;
      const std::string weights = scratch.path("weights"), run = scratch.path("run");
      Masked model = to(Masked(), on.device);
      const Optimiser optimiser = setup(Adam{}, model);
      save(model, weights);
      save_checkpoint(model, optimiser, run);
      const std::string good = contents_of(weights) + contents_of(run);
      mishap(model);
      EXPECT_TRUE(fails_with<FileError>([&] { save(model, weights); }, {name, "not finite"}));
      EXPECT_TRUE(fails_with<FileError>([&] { save_checkpoint(model, optimiser, run); }, {name}));
      EXPECT_EQ(contents_of(weights) + contents_of(run), good);
      EXPECT_EQ(scratch.names().size(), 2);

      write_safetensors(weights, state(model));
      Masked other = to(Masked(), on.device);
      const std::vector<double> before = values_of(other.dense.weight);
      EXPECT_TRUE(fails_with<FileError>([&] { load(other, weights); }, {name, "in the file"}));
      EXPECT_EQ(values_of(other.dense.weight), before);
    }
  });
}

TEST(GoodFiles, AreNotReplacedByAnOptimiserThatIsNotFinite) {
  const Scratch scratch;
  const std::string path = scratch.path("x");
  Dense model(1, 1);
  Optimiser optimiser = setup(Adam{}, model);
  NamedTensors values = state(optimiser);
  values.at("state.bias.1") = full({1}, inf);
  load_model(optimiser, values);
  EXPECT_TRUE(fails_with<FileError>([&] { save(optimiser, path); }, {"state.bias.1", "infinity"}));
  EXPECT_TRUE(fails_with<FileError>([&] { save_checkpoint(model, optimiser, path); },
                                    {"optimiser.state.bias.1"}));
  EXPECT_TRUE(fails_with<FileError>(
      [&] { save_checkpoint(std::tie(model, optimiser), setup(Adam{}, model), path); },
      {"model.1.state.bias.1"}));
  EXPECT_TRUE(scratch.names().empty());
}

TEST(Loading, TakesMasksAndInfinitiesThatAreMeant) {
  const Scratch scratch;
  const std::string path = scratch.path("x");
  save(Masked(), path);
  Masked model = {.mask = zeros({2}), .best = State(zeros({}))};
  load(model, path);
  EXPECT_TRUE(holds(concatenate({model.mask, model.cache}), {0, -inf, 0, -inf}));

  Param barred(Tensor({1.F, -inf}, {2})), fresh(zeros({2}));
  write_safetensors(path, {{"", Tensor({2.F, -inf}, {2})}});
  load(barred, path);
  load_model(fresh, barred);
  EXPECT_TRUE(holds(fresh, {2, -inf}));
  EXPECT_TRUE(fails_with<ShapeError>([&] { load_model(fresh, Param(full({2}, nan))); }, {"NaN"}));
}

TEST(Loading, RefusesValuesThatTheModelsDtypeCannotHold) {
  const Scratch scratch;
  const Dense large(1, 1, {.init = [](const Shape& shape) { return full(shape, 1e5); }});
  save(large, scratch.path("x"));
  Dense half = f16(Dense(1, 1, {.init = ones}));
  EXPECT_TRUE(fails_with<FileError>([&] { load(half, scratch.path("x")); }, {"weight", "f16"}));
  EXPECT_TRUE(fails_with<ShapeError>([&] { load_model(half, large); }, {"too large for f16"}));
  EXPECT_TRUE(holds(half.weight, {1}));
}

template <int kind>
struct OwnRule {
  double eta = 0.5;
  Tensor apply(RuleInputs& in) const { return in.rate * in.gradient; }
};

TEST(Loading, RefusesTheStateOfAnotherRule) {
  struct Local : Descent {};
  const struct {
    Rule saved, present;
    const char* message;
  } cases[] = {{Momentum{0.1}, Lion{1e-4}, "is Lion in the program, but"},
               {Adam{}, AdaBelief{1e-4}, "is AdaBelief in"},
               {OptimiserChain{ClipNorm{}, Adam{}}, OptimiserChain{ClipGrad{}, Adam{1e-4}},
                "ClipGrad, Adam"},
               {OwnRule<1>(), OwnRule<2>{1e-4}, "OwnRule<1>"},
               {Descent{}, Local{{1e-4}}, "is Local in"}};
  const Scratch scratch;
  const std::string path = scratch.path("x");
  Dense model(1, 1);
  for (const auto& row : cases) {
    Optimiser saved = setup(row.saved, model);
    Optimiser present = setup(row.present, model), other = setup(Adam{}, model);
    save(saved, path);
    EXPECT_TRUE(fails_with<FileError>([&] { load(present, path); }, {row.message}));
    save_checkpoint(model, saved, path);
    EXPECT_TRUE(fails_with<FileError>([&] { load_checkpoint(model, present, path); },
                                      {"optimiser.rule", row.message}));
    save_checkpoint(std::tie(model, saved), other, path);
    auto both = std::tie(model, present);
    EXPECT_TRUE(fails_with<FileError>([&] { load_checkpoint(both, other, path); },
                                      {"model.1.rule", row.message}));
    EXPECT_TRUE(fails_with<ShapeError>([&] { load_model(present, state(saved)); }, {row.message}));
    EXPECT_FLOAT_EQ(present.eta(), 1e-4);

    Optimiser same = setup(row.saved, model);
    adjust(same, 7);
    load_model(same, saved);
    EXPECT_EQ(same.eta(), saved.eta());
  }
}

TEST(Loading, TakesACheckpointBetweenHalfAndFullPrecision) {
  const Scratch scratch;
  const Dense one(1, 1, {.bias = false, .init = ones});
  for (auto [from, onto] : {std::pair(bf16(one), f32(one)), std::pair(f32(one), bf16(one))}) {
    from.weight.set(from.weight * 2);
    save_checkpoint(from, setup(Descent{0.5}, from), scratch.path("x"));
    Optimiser optimiser = setup(Descent{}, onto);
    load_checkpoint(onto, optimiser, scratch.path("x"));
    const Param weight = onto.weight;
    update(optimiser, onto, with_gradient([&] { return sum(weight); }, onto).gradients);
    EXPECT_TRUE(holds(weight, {1.5}));
  }
}

void replace(
    const std::string& path, const std::string& text,
    const std::function<void()>& meanwhile = [] {}) {
  core::replace_file(path, [&](const core::WriteBytes& write) {
    write(std::as_bytes(std::span(text)));
    meanwhile();
  });
}

/// Gives its wait status. The child calls only the system, so threads of this one do no harm.
int in_a_child(const std::function<int()>& work) {
  const pid_t child = ::fork();
  if (child == 0) std::_Exit(work());
  int status = 0;
  ::waitpid(child, &status, 0);
  return status;
}

TEST(ReplaceFile, RemovesWhatKilledWritersLeft) {
  const Scratch scratch;
  const std::string path = scratch.write("x", "old");
  scratch.write(".ferry-notes", "the user's");
  for (int kill = 0; kill < 4; ++kill) {
    const int status =
        in_a_child([&] { return replace(path, "new", [] { ::raise(SIGKILL); }), 0; });
    ASSERT_TRUE(WIFSIGNALED(status));
    EXPECT_EQ(scratch.names().size(), 3);
  }
  EXPECT_EQ(contents_of(path), "old");
  write_npy(scratch.path("y"), ones({}));
  EXPECT_EQ(scratch.names(), (std::set<std::string>{".ferry-notes", "x", "y"}));
}

TEST(ReplaceFile, LeavesOtherWritersAlone) {
  const Scratch scratch;
  const std::string path = scratch.path("x");
  replace(path, "slow", [&] {
    replace(path, "quick");
    EXPECT_EQ(in_a_child([&] { return replace(path, "quick"), 0; }), 0);
  });
  EXPECT_EQ(contents_of(path), "slow");

  std::vector<std::jthread> writers;
  writers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    writers.emplace_back([&] {
      for (int round = 0; round < 25; ++round) EXPECT_NO_THROW(replace(path, "same"));
    });
  }
  writers.clear();
  EXPECT_EQ(scratch.names(), std::set<std::string>{"x"});
}

constexpr uid_t nobody = 65534;

TEST(ReplaceFile, RefusesAReadOnlyFile) {
  const Scratch scratch;
  const std::string path = scratch.write("x", "old");
  fs::permissions(scratch.folder(), fs::perms::all);
  fs::permissions(path, fs::perms(0444));
  fs::create_symlink("x", scratch.path("link"));
  constexpr int cannot_try = 77;
  const int status = in_a_child([&] {
    if (::geteuid() == 0 && ::setuid(nobody) != 0) return cannot_try;
    const auto is_refused = [](const std::string& name) {
      return bool(fails_with<FileError>([&] { replace(name, "new"); }, {name, "read-only"}));
    };
    return is_refused(path) && is_refused(scratch.path("link")) ? 0 : 1;
  });
  if (WEXITSTATUS(status) == cannot_try) GTEST_SKIP() << "root cannot become another user here";
  EXPECT_EQ(status, 0);
  EXPECT_EQ(contents_of(path), "old");
}

TEST(ReplaceFile, FollowsALinkToAFileThatIsNotThereYet) {
  const Scratch scratch;
  fs::create_directory(scratch.path("store"));
  fs::create_symlink("x", scratch.path("store/inner"));
  fs::create_symlink("store/inner", scratch.path("link"));
  replace(scratch.path("link"), "new");
  EXPECT_TRUE(fs::is_symlink(scratch.path("link")));
  EXPECT_EQ(contents_of(scratch.path("store/x")), "new");
  fs::create_symlink("loop", scratch.path("loop"));
  EXPECT_TRUE(fails_with<FileError>([&] { replace(scratch.path("loop"), "new"); }, {"links"}));
}

TEST(ReplaceFile, KeepsTheOwner) {
  const Scratch scratch;
  const std::string path = scratch.write("x", "old");
  if (::chown(path.c_str(), nobody, nobody) != 0) GTEST_SKIP() << "only root can give a file away";
  replace(path, "new");
  struct stat status {};
  ::stat(path.c_str(), &status);
  EXPECT_EQ(std::pair(status.st_uid, status.st_gid), std::pair(nobody, nobody));
}

TEST(ReplaceFile, KeepsExtendedAttributes) {
  const Scratch scratch;
  const std::string path = scratch.write("x", "old");
  if (::setxattr(path.c_str(), "user.tag", "best", 4, 0) != 0)
    GTEST_SKIP() << "there are none here";
  replace(path, "new");
  std::string tag(4, '\0');
  ::getxattr(path.c_str(), "user.tag", tag.data(), tag.size());
  EXPECT_EQ(tag, "best");
}

}  // namespace
}  // namespace ferry::testing
