#include "identity/revocation_watch.h"

#include <cerrno>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/log.h"
#include "base/read_file.h"
#include "tls/x509/certificate.h"

namespace culvert::identity {
namespace {

// The limit holds about a quarter of a million serial numbers. A ConfigMap holds 1 MiB.
constexpr std::size_t kMaxRevocationFileBytes = 16 * kMiB;

Result<std::shared_ptr<const tls::RevocationList>> ReadRevocations(const std::string& path) {
  const Result<std::string> content = ReadFile(path, kMaxRevocationFileBytes);
  if (!content) return std::unexpected(content.error());
  auto list = tls::RevocationList::Parse(*content);
  if (!list) return FailWith(path, list.error());
  return list;
}

}  // namespace

RevocationWatch::RevocationWatch(boost::asio::io_context& io, std::string path, OnLoad on_load,
                                 Duration debounce, Duration retry)
    : path_(std::move(path)),
      on_load_(std::move(on_load)),
      retry_(retry),
      scheduler_(control::MakeScheduler(io)),
      watch_(control::WatchFile(io, path_, debounce, [this] { Load(); })) {
  Load();
}

void RevocationWatch::Load() {
  const auto list = ReadRevocations(path_);
  // The chart mounts an optional volume, so having no file at all is ordinary.
  current_ = list.has_value() || (list.error().code == ENOENT && !ever_loaded_);
  retry_timer_ = current_ ? nullptr : scheduler_->After(retry_, [this] { Load(); });
  if (list) {
    logged_failure_.clear();
    ever_loaded_ = true;
    log::Info(log::kIdentity, "{} revokes {} certificates", path_, (*list)->size());
    on_load_(*list);
  } else if (!current_ && logged_failure_ != list.error().message) {
    logged_failure_ = list.error().message;
    log::Error(log::kIdentity, "revocations are not up to date: {}", list.error().message);
  }
}

Result<> CheckNotRevoked(const tls::Credentials& own, const tls::RevocationList& list) {
  std::vector<tls::Der> chain;
  for (const tls::CertificateInfo& certificate : own.chain()) {
    const Result<std::vector<tls::Der>> der = tls::PemBlocks(certificate.pem, "CERTIFICATE");
    if (!der) return std::unexpected(der.error());
    chain.insert(chain.end(), der->begin(), der->end());
  }
  return list.Check(chain);
}

}  // namespace culvert::identity
