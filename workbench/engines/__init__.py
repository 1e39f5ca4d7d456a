"""TensorRT builds. Only the package `worker`, in a child process, ever imports TensorRT."""
