ferry_add_extension(cublas)
