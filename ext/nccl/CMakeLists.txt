ferry_add_extension(nccl)
