culvert_library(PUBLIC culvert_base)
