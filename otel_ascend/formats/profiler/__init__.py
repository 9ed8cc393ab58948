"""The output of the profilers of torch_npu and MindSpore, and of msprof, which both build on."""
