"""The functions of the Python API that write reports. The others are the workflows themselves."""
