import cuda_double

collect_ignore = [] if cuda_double.MODULE else ["test_cuda_tensors.py"]
