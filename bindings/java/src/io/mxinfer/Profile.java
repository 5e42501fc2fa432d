package io.mxinfer;

import java.util.List;
import java.util.function.Consumer;
import java.util.function.ToLongFunction;
import java.util.stream.IntStream;

/** A fixed copy of a model's routing counts, with the devices and the map of that moment. */
public final class Profile implements AutoCloseable {
  private final Handle handle;

  /**
   * How one sparse layer routed.
   *
   * @param layer its number in the model, and in expert maps
   * @param tokens how many tokens it routed
   * @param dropped choices over an expert's capacity
   * @param balance 1 when routing is even, and more when it is not
   * @param expertTokens how many tokens chose each expert
   * @param meanProbabilities the router's mean probability for each expert
   */
  public record LayerStatistics(
      long layer,
      long tokens,
      long dropped,
      double balance,
      long[] expertTokens,
      double[] meanProbabilities) {}

  /**
   * The work that one device did.
   *
   * @param name such as "cpu:0"
   * @param rows how many times a token went through one of its experts
   * @param seconds how long that took
   * @param cacheHits for the disk, how often a pass found an expert in the cache
   * @param cacheMisses how often it did not
   * @param bytesRead what was read for those
   */
  public record DeviceStatistics(
      String name, long rows, double seconds, long cacheHits, long cacheMisses, long bytesRead) {}

  /**
   * A planned map. Closing the plan closes the map.
   *
   * @param expertMap the map, for {@link Model#setExpertMap}
   * @param timeBefore the busiest device's time now, as a multiple of an even share
   * @param timeAfter the same under the planned map
   * @param newCopies how many experts would have to be loaded
   * @param newBytes their size
   * @param replicas copies beyond one for each expert
   */
  public record Plan(
      ExpertMap expertMap,
      double timeBefore,
      double timeAfter,
      long newCopies,
      long newBytes,
      long replicas)
      implements AutoCloseable {
    @Override
    public void close() {
      expertMap.close();
    }
  }

  Profile(Consumer<long[]> create) {
    handle = new Handle("Profile", create, Native::mx_profile_free);
  }

  /** Reads what {@link #serialize} gives, in either format. */
  public static Profile parse(byte[] data) {
    return new Profile(out -> Native.mx_profile_parse(data, data.length, out));
  }

  /** Reads a file in either format. */
  public static Profile read(String path) {
    return new Profile(out -> Native.mx_profile_read(path, out));
  }

  /** Returns the number of experts in each sparse layer. */
  public int experts() {
    return count(mx_profile_info::getExperts);
  }

  /** Returns the number of experts that each token chooses. */
  public int expertsPerToken() {
    return count(mx_profile_info::getExperts_per_token);
  }

  /** Returns the sparse layers, in order. */
  public List<LayerStatistics> layers() {
    return IntStream.range(0, count(mx_profile_info::getLayers)).mapToObj(this::layer).toList();
  }

  /** Returns the model's devices, in order. */
  public List<DeviceStatistics> devices() {
    return IntStream.range(0, count(mx_profile_info::getDevices)).mapToObj(this::device).toList();
  }

  /** Returns, row by row, how many tokens chose both of two experts in one of {@link #layers}. */
  public long[] pairs(int index) {
    long[] tokens = new long[experts() * experts()];
    handle.run(self -> Native.mx_profile_get_pairs(self, index, tokens.length, tokens));
    return tokens;
  }

  /** Finds a map that evens out each layer's load on the profile's own devices. */
  public Plan plan() {
    return plan(null, null, null);
  }

  /**
   * Finds a map that evens out each layer's load. Null asks for the default.
   *
   * @param devices the devices to plan for, which need not exist here
   * @param speeds for each device, in CPU threads' worth
   * @param transferCosts for each device, a token's round trip as a multiple of one row's time
   */
  public Plan plan(String devices, double[] speeds, double[] transferCosts) {
    try (var self = handle.lease();
        var options = new mx_plan_options();
        var report = new mx_plan_report()) {
      options.setDevices(devices);
      if (!options.set_device_values(
          speeds, Calls.length(speeds), transferCosts, Calls.length(transferCosts))) {
        throw new IllegalArgumentException("speeds and transferCosts differ in length");
      }
      return new Plan(
          new ExpertMap(out -> Native.mx_plan_expert_map(self.address, options, out, report)),
          report.getTime_before(),
          report.getTime_after(),
          report.getNew_copies(),
          report.getNew_bytes(),
          report.getReplicas());
    }
  }

  /** Returns the profile in a form that can be stored. */
  public byte[] serialize(Format format) {
    return handle.bytes((self, out) -> Native.mx_profile_serialize(self, format.value, out));
  }

  /** Writes the profile atomically, as JSON if the path ends in ".json". */
  public void write(String path) {
    handle.run(self -> Native.mx_profile_write(self, path));
  }

  @Override
  public void close() {
    handle.close();
  }

  private int count(ToLongFunction<mx_profile_info> field) {
    try (var info = new mx_profile_info()) {
      handle.run(self -> Native.mx_profile_get_info(self, info));
      return Math.toIntExact(field.applyAsLong(info));
    }
  }

  private LayerStatistics layer(int index) {
    long[] tokens = new long[experts()];
    double[] means = new double[tokens.length];
    try (var self = handle.lease();
        var layer = new mx_layer_statistics()) {
      Native.mx_profile_get_layer(self.address, index, layer);
      long size = (long) Long.BYTES * tokens.length;
      Calls.view(layer.getExpert_tokens(), size).asLongBuffer().get(tokens);
      Calls.view(layer.getMean_probabilities(), size).asDoubleBuffer().get(means);
      return new LayerStatistics(
          layer.getLayer(),
          layer.getTokens(),
          layer.getDropped(),
          layer.getBalance(),
          tokens,
          means);
    }
  }

  private DeviceStatistics device(int index) {
    try (var self = handle.lease();
        var device = new mx_device_statistics()) {
      Native.mx_profile_get_device(self.address, index, device);
      return new DeviceStatistics(
          device.getName(),
          device.getRows(),
          device.getSeconds(),
          device.getCache_hits(),
          device.getCache_misses(),
          device.getBytes_read());
    }
  }
}
