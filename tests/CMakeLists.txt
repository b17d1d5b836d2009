find_package(GTest REQUIRED CONFIG)
set(CULVERT_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that has Debian's packages")

foreach(folder IN ITEMS support base io tls hbone mesh control xds identity inpod telemetry dns
                        proxy handover admin config machine cli simulation fuzz scripts e2e)
  add_subdirectory(${folder})
endforeach()
