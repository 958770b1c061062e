// Preloaded, this makes oneDNN report a version that is too old.

extern "C" const int* dnnl_version() {
  static const int major_minor_patch[] = {2, 1, 0};
  return major_minor_patch;
}
