"""matfuse's kernels under PyTorch's own operators."""
