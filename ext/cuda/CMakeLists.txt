ferry_add_extension(cuda)
