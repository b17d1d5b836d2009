#include "admin/pages.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "telemetry/registry.h"

namespace culvert::admin {
namespace {

constexpr std::string_view kOpenMetrics = "application/openmetrics-text";
constexpr std::string_view kOpenMetricsType =
    "application/openmetrics-text;charset=utf-8;version=1.0.0";

// This bounds the filter that repeated merges can build.
constexpr std::size_t kMaxMergedFilterBytes = 8192;
constexpr std::string_view kLoggingUsage = R"(usage:
  POST /logging                          show the filter
  POST /logging?level=debug              set the level of targets that have none of their own
  POST /logging?level=access=warn,dns=3  set the level of some targets
  POST /logging?reset                    go back to RUST_LOG
levels: off, error, warn, info, debug, trace
)";

Response Index(const std::vector<Page>& pages) {
  std::string html = "<!doctype html>\n<title>culvert</title>\n<h1>culvert</h1>\n<dl>\n";
  for (const Page& page : pages) {
    html += fmt::format("<dt><a href=\"{0}\">{0}</a><dd>{1}\n", page.path, page.description);
  }
  return {kOk, html + "</dl>\n", "text/html; charset=utf-8"};
}

Response ChangeLogging(const Request& request, const log::Filter& initial) {
  if (request.method != "POST") return MethodNotAllowed("POST", kLoggingUsage);
  const std::string text = request.Parameter("level").value_or("");
  const auto refuse = [&text](std::string_view cause) {
    return Response{kBadRequest, fmt::format("Invalid level provided: {}\n{}\n{}", Printable(text),
                                             Printable(cause), kLoggingUsage)};
  };
  const Result<log::Filter> change = log::Filter::Parse(text, log::Filter::BareWord::kMistake);
  if (!change) return refuse(change.error().message);
  const std::string before = log::CurrentFilter().ToString();
  log::Filter filter = request.Parameter("reset") ? initial : log::CurrentFilter();
  filter.Merge(*change);
  const std::string shown = filter.ToString();
  if (shown.size() > kMaxMergedFilterBytes) return refuse("too many targets: reset first");
  log::SetFilter(std::move(filter));
  // No filter hides this line, or the log could be switched off without a trace.
  if (shown != before && !request.caller.empty()) {
    log::Write(
        log::Level::kWarn, log::kApp,
        fmt::format("{} changed the log filter from {} to {}", request.caller, before, shown));
  }
  return {kOk, fmt::format("current log level is {}\n", shown)};
}

}  // namespace

Handler ReadinessHandler(std::function<std::vector<std::string>()> pending) {
  return [pending = std::move(pending)](const Request& request, Reply reply) {
    if (request.path != "/healthz/ready") return reply({kNotFound});
    if (request.method != "GET" && request.method != "HEAD") {
      return reply(MethodNotAllowed("GET, HEAD"));
    }
    std::vector<std::string> names = pending();
    if (names.empty()) return reply({kOk, "ready\n"});
    std::ranges::sort(names);
    reply({kServerError, fmt::format("not ready, pending: {}\n", fmt::join(names, ", "))});
  };
}

Handler MetricsHandler(const telemetry::Registry& registry) {
  return [&registry](const Request& request, Reply reply) {
    if (request.path != "/metrics" && request.path != "/stats/prometheus") {
      return reply({kNotFound});
    }
    const bool open = Accepts(request.accept, kOpenMetrics);
    telemetry::Registry::Scrape scrape(
        registry, open ? telemetry::Dialect::kOpenMetrics : telemetry::Dialect::kPrometheus);
    reply({.content_type = open ? kOpenMetricsType : kPlainText,
           .source = [scrape](std::string& out) mutable { return scrape.Next(out); }});
  };
}

Handler AdminHandler(std::vector<Page> pages) {
  return [pages = std::move(pages)](const Request& request, Reply reply) {
    const auto page = std::ranges::find(pages, request.path, &Page::path);
    if (page != pages.end()) return page->handler(request, std::move(reply));
    reply(request.path == "/" ? Index(pages) : Response{kNotFound});
  };
}

Page LoggingPage(log::Filter initial) {
  return {"/logging", "POST to show or change the log filter",
          [initial = std::move(initial)](const Request& request, Reply reply) {
            reply(ChangeLogging(request, initial));
          }};
}

Page QuitPage(std::function<void()> drain) {
  return {"/quitquitquit", "POST to drain and exit",
          [drain = std::move(drain)](const Request& request, Reply reply) {
            if (request.method != "POST") return reply(MethodNotAllowed("POST"));
            log::Info(log::kApp, "{} asked for a shutdown", request.caller);
            reply({kOk, "shutdown now\n"});
            drain();
          }};
}

}  // namespace culvert::admin
