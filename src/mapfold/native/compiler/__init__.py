"""Lower kernels to LLVM IR. This package is imported only if the code cache lacks a kernel."""
