"""The backend for NVIDIA GPUs: cuBLAS products and generated CUDA C, replayed as CUDA graphs."""
