culvert_library(telemetry
  SOURCES baggage.cc connection_record.cc counter_table.cc process_metrics.cc registry.cc
          traffic_labels.cc traffic_metrics.cc
  PUBLIC culvert_base culvert_mesh
  PRIVATE PkgConfig::PROMETHEUS)
