ferry_add_extension(opencl)
