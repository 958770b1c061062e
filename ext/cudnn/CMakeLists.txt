ferry_add_extension(cudnn)
