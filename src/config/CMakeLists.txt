culvert_library(PUBLIC culvert_base PRIVATE culvert_control yaml-cpp)
target_compile_definitions(culvert_config PUBLIC CULVERT_VERSION="${PROJECT_VERSION}"
                                                CULVERT_BUILD_TYPE="$<LOWER_CASE:$<CONFIG>>")
