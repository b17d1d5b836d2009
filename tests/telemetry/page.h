#pragma once

#include <string>

#include "telemetry/registry.h"

namespace culvert::telemetry {

inline std::string PageOf(const Registry& registry, Dialect dialect = Dialect::kPrometheus) {
  std::string page;
  Registry::Scrape scrape(registry, dialect);
  while (scrape.Next(page)) {
  }
  return page;
}

}  // namespace culvert::telemetry
