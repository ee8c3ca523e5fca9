"""Where and how the code runs: devices, threads, process groups, CUDA graphs, files, progress."""
