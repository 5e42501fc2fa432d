package io.mxinfer;

import java.util.List;

/** What needs no loaded model: the version, quantising, the devices and the plugins. */
public final class Mx {
  /**
   * The result of the conformance suite.
   *
   * @param text a line for each check
   * @param failures how many failed
   */
  public record BackendReport(String text, long failures) {}

  private Mx() {}

  /** Returns the library's version, as "major.minor.patch". */
  public static String version() {
    return Native.mx_version();
  }

  /** Reads a size as people type it, such as "512M" or "1.5G". Units are powers of 1024. */
  public static long parseSize(String text) {
    return Calls.output(out -> Native.mx_parse_size(Utf8.terminated(text), out));
  }

  /** Writes whatever {@link Model#load} takes as one GGUF file, of a type such as "Q4_K_M". */
  public static void quantize(String path, String outputPath, String type) {
    quantize(path, outputPath, type, 0, (done, total) -> {});
  }

  /** Likewise, on this many threads, or 0 for the default. Interrupting the thread cancels it. */
  public static void quantize(
      String path, String outputPath, String type, int threads, LoadProgress progress) {
    try (var options = new mx_quantize_options()) {
      options.setType(type);
      options.setThreads(threads);
      options.set_progress(Calls.interruptible(progress));
      Native.mx_quantize(path, outputPath, options);
    }
  }

  /** Returns the devices that a model could be given. */
  public static List<Device> availableDevices() {
    NativeLibrary.unpackPlugins();
    return Device.listOf(0);
  }

  /** Loads a plugin, and returns its kind of device. */
  public static String loadBackend(String path) {
    return Native.text_at(Calls.output(out -> Native.mx_backend_load(path, out)));
  }

  /** Registers a plugin from the address of its mx_backend table, which must stay valid. */
  public static void registerBackend(long address) {
    Native.mx_backend_register(address);
  }

  /** Runs the conformance suite on a device, such as "npu:0". */
  public static BackendReport checkBackend(String device, Weights weights) {
    NativeLibrary.unpackPlugins();
    long[] failures = new long[1];
    byte[] text = Calls.bytes(out -> Native.mx_backend_check(device, weights.value, out, failures));
    return new BackendReport(Utf8.decode(text), failures[0]);
  }
}
