// What the admin port makes of a request once Beast has framed it.
// The pieces are a query and an Accept header, which also serves as a target.
#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "admin/http/message.h"
#include "admin/pages.h"
#include "admin/views/explain.h"
#include "base/log_filter.h"
#include "base/text.h"
#include "tests/fuzz/mesh_checks.h"
#include "tests/fuzz/target.h"

namespace culvert::admin {
namespace {

// A refused change changes nothing, and a filter that is shown can be given back.
void CheckLoggingPage(const Request& request) {
  const std::string before = log::CurrentFilter().ToString();
  std::optional<Response> response;
  LoggingPage(log::Filter(log::Level::kOff)).handler(request, [&](Response answer) {
    response = std::move(answer);
  });
  const std::string after = log::CurrentFilter().ToString();
  log::SetFilter({});
  CULVERT_CHECK(response && (response->status == kOk || after == before));
  for (std::string_view body = response->body; !body.empty();) {
    const std::string_view line = TakeUntil(body, '\n');
    CULVERT_CHECK(Printable(line) == line);
  }
  const Result<log::Filter> again = log::Filter::Parse(after, log::Filter::BareWord::kMistake);
  CULVERT_CHECK(again ? again->ToString() == after : again.error().message.starts_with("longer"));
}

void CheckExplainPage(const Request& request) {
  const Result<std::string> answer =
      Explain(fuzz::SampleMesh(), {}, request.Parameter("from").value_or(""),
              request.Parameter("to").value_or(""));
  if (answer) return CULVERT_CHECK(fuzz::IsJson(*answer));
  CULVERT_CHECK(std::ranges::count(Refusal(kBadRequest, answer.error().message).body, '\n') == 1);
}

void FuzzAdmin(fuzz::Input& input) {
  const Request request{.method = "POST", .query = input.Piece(), .accept = input.Piece()};
  CheckLoggingPage(request);
  CheckExplainPage(request);
  CULVERT_CHECK(!Accepts(request.accept, "gzip") || ToLower(request.accept).contains("gzip"));
  CULVERT_CHECK(OriginForm(request.accept).value_or("/").starts_with('/'));

  const Request encoded{.query = fmt::format("a={}&b=c", PercentEncode(request.accept))};
  CULVERT_CHECK(encoded.Parameter("a") == request.accept && encoded.Parameter("b") == "c");
}

const fuzz::Registration kAdminTarget("admin", FuzzAdmin);

}  // namespace
}  // namespace culvert::admin
