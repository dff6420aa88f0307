"""The built-in profiles: a kernelspec and its limits in each folder."""
