culvert_test(culvert_mesh)
