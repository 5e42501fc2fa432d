package io.mxinfer;

/** Puts experts on devices. Until it is narrowed, it covers every expert of every layer. */
public final class Placement {
  private final String devices;
  private final int[] layers;
  private final int[] experts;

  private Placement(String devices, int[] layers, int[] experts) {
    this.devices = devices;
    this.layers = layers;
    this.experts = experts;
  }

  /** Names a device, such as "cuda:0", or several with commas, which each hold a replica. */
  public static Placement on(String devices) {
    return new Placement(devices, null, null);
  }

  /** Returns a placement for these layers only. */
  public Placement layers(int... indices) {
    return new Placement(devices, indices.clone(), experts);
  }

  /** Returns a placement for these experts only. */
  public Placement experts(int... indices) {
    return new Placement(devices, layers, indices.clone());
  }

  void addTo(long map) {
    Native.mx_expert_map_place(
        map, layers, Calls.length(layers), experts, Calls.length(experts), devices);
  }
}
