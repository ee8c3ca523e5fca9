"""Where and how the code runs: devices, process groups, CUDA graphs, files and progress."""
