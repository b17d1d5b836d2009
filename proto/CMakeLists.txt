# Message classes only: calls go through gRPC's generic stub, so no service code is generated.

find_program(CULVERT_PROTOC protoc REQUIRED)

# culvert_proto(<name> [<imported name>...])
# The library culvert_proto_<name>, whose header is included as "<name>.pb.h".
function(culvert_proto name)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.h)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND ${CULVERT_PROTOC} --proto_path=${CMAKE_CURRENT_SOURCE_DIR}
            --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${name}.proto
    DEPENDS ${name}.proto
    VERBATIM)
  add_library(culvert_proto_${name} STATIC ${generated})
  target_include_directories(culvert_proto_${name} SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  if(CULVERT_SANITIZE STREQUAL "thread")
    # With this macro, protobuf's headers lay maps out otherwise than its installed library does.
    target_compile_options(culvert_proto_${name} PUBLIC -U__SANITIZE_THREAD__)
  endif()
  list(TRANSFORM ARGN PREPEND culvert_proto_)
  target_link_libraries(culvert_proto_${name} PUBLIC PkgConfig::PROTOBUF ${ARGN})
endfunction()

culvert_proto(workload)
culvert_proto(authorization workload)
culvert_proto(ca)
culvert_proto(discovery)
culvert_proto(spire)
culvert_proto(zds)
culvert_proto(profile)
culvert_proto(handover)
