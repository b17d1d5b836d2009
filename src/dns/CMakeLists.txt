culvert_library(
  PUBLIC culvert_inpod culvert_io culvert_mesh culvert_telemetry
  PRIVATE PkgConfig::LDNS PkgConfig::MNL)
