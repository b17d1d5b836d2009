culvert_test(views
  SOURCES views_test.cc
  LIBRARIES culvert_views culvert_local_config nlohmann_json::nlohmann_json)
