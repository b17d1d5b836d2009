#include "admin/profiles/pages.h"

#include <memory>
#include <optional>
#include <utility>

#include "admin/profiles/cpu_profiler.h"
#include "admin/profiles/heap_profiler.h"
#include "base/address.h"

namespace culvert::admin {
namespace {

struct CpuProfileInProgress {
  std::optional<CpuProfiler> profiler;
  std::unique_ptr<control::Pending> timer;
};

Response ProfileResponse(Profile profile) {
  return {.content_type = "application/octet-stream", .source = EncodeProfile(std::move(profile))};
}

Result<unsigned> CountParameter(const Request& request, std::string_view name, unsigned fallback,
                                unsigned max) {
  const std::optional<std::string> text = request.Parameter(name);
  if (!text) return fallback;
  const unsigned count = ParsePort(*text).value_or(0);
  if (count < 1 || count > max) return Fail("{}=\"{}\": expected 1 to {}", name, *text, max);
  return count;
}

void ProfileCpu(control::Scheduler& scheduler, CpuProfileInProgress& state, const Request& request,
                Reply reply) {
  const Result<unsigned> seconds = CountParameter(request, "seconds", 10, 300);
  if (!seconds) return reply(Refusal(kBadRequest, seconds.error().message));
  const Result<unsigned> frequency = CountParameter(request, "frequency", 100, 1000);
  if (!frequency) return reply(Refusal(kBadRequest, frequency.error().message));
  if (state.profiler) return reply(Refusal(kConflict, "a CPU profile is already being taken"));
  state.profiler.emplace(*frequency);
  state.timer =
      scheduler.After(std::chrono::seconds(*seconds), [&state, reply = std::move(reply)]() mutable {
        Profile profile = state.profiler->Finish();
        state.profiler.reset();
        reply(ProfileResponse(std::move(profile)));
      });
}

void ProfileHeap(const Request& /*request*/, Reply reply) {
  Result<Profile> profile = TakeHeapProfile();
  reply(profile ? ProfileResponse(std::move(*profile))
                : Refusal(kServerError, profile.error().message));
}

void SwitchHeapProfiling(const Request& request, Reply reply) {
  std::optional<bool> wanted;
  if (const std::optional<std::string> text = request.Parameter("activate")) {
    if (text != "true" && text != "false") {
      return reply(
          Refusal(kBadRequest, fmt::format("activate=\"{}\": expected true or false", *text)));
    }
    wanted = text == "true";
  }
  const Result<bool> active = SetHeapProfiling(wanted);
  if (!active) return reply(Refusal(kServerError, active.error().message));
  reply({kOk, fmt::format("heap profiling active: {}\n", *active)});
}

// These pages act even on GET, since that is how pprof asks. HEAD and its like must change nothing.
Handler Acting(Handler page) {
  return [page = std::move(page)](const Request& request, Reply reply) {
    if (request.method == "GET" || request.method == "POST") return page(request, std::move(reply));
    reply(MethodNotAllowed("GET, POST"));
  };
}

}  // namespace

std::vector<Page> ProfilePages(control::Scheduler& scheduler) {
  auto cpu = [&scheduler, state = std::make_shared<CpuProfileInProgress>()](const Request& request,
                                                                            Reply reply) {
    ProfileCpu(scheduler, *state, request, std::move(reply));
  };
  return {{"/debug/pprof/profile", "A CPU profile: ?seconds=10 and frequency=100",
           Acting(std::move(cpu))},
          {"/debug/pprof/heap", "A heap profile, while heap profiling is on", Acting(ProfileHeap)},
          {"/debug/pprof/heap/profiling", "Switch heap profiling: ?activate=true or false",
           Acting(SwitchHeapProfiling)}};
}

}  // namespace culvert::admin
