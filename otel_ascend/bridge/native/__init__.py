"""The shim's C source, its header and, once built, libotel_ascend.so."""
