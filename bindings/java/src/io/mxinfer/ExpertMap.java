package io.mxinfer;

import java.util.function.Consumer;

/**
 * A fixed list of placements. A later one overrides an earlier one, and an expert that none names
 * has its default place. Safe to share between threads.
 */
public final class ExpertMap implements AutoCloseable {
  final Handle handle;

  ExpertMap(Consumer<long[]> create) {
    handle = new Handle("ExpertMap", create, Native::mx_expert_map_free);
  }

  /** Makes a map of these placements. */
  public static ExpertMap of(Placement... placements) {
    return new ExpertMap(Native::mx_expert_map_create).add(placements);
  }

  /** Reads what {@link #serialize} gives, in either format. */
  public static ExpertMap parse(byte[] data) {
    return new ExpertMap(out -> Native.mx_expert_map_parse(data, data.length, out));
  }

  /** Reads a file in either format. */
  public static ExpertMap read(String path) {
    return new ExpertMap(out -> Native.mx_expert_map_read(path, out));
  }

  /** Returns a new map that ends with these placements. */
  public ExpertMap with(Placement... placements) {
    return parse(serialize(Format.BINARY)).add(placements);
  }

  /** Returns the devices that the map names for one expert, or "" if it names none. */
  public String lookup(int layer, int expert) {
    return Utf8.decode(
        handle.bytes((self, out) -> Native.mx_expert_map_lookup(self, layer, expert, out)));
  }

  /** Returns the map in a form that can be stored. */
  public byte[] serialize(Format format) {
    return handle.bytes((self, out) -> Native.mx_expert_map_serialize(self, format.value, out));
  }

  /** Writes the map atomically, as JSON if the path ends in ".json". */
  public void write(String path) {
    handle.run(self -> Native.mx_expert_map_write(self, path));
  }

  @Override
  public void close() {
    handle.close();
  }

  private ExpertMap add(Placement... placements) {
    for (Placement placement : placements) {
      handle.run(placement::addTo);
    }
    return this;
  }
}
