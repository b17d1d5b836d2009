culvert_test(culvert_base)
