culvert_library(PUBLIC culvert_inpod)
