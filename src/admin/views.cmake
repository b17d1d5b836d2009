# What the admin port shows of the mesh, as plain functions that know nothing of HTTP.
culvert_library(views
  SOURCES config_dump.cc explain.cc explanation.cc json_writer.cc mesh_json.cc
  PUBLIC culvert_mesh
  PRIVATE OpenSSL::Crypto)
