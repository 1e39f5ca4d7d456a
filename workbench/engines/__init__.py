"""TensorRT builds. Only `worker`, in a child process, ever imports TensorRT."""
