package io.mxinfer;

import java.util.ArrayList;
import java.util.List;

/**
 * A place where experts can live.
 *
 * @param name such as "cpu:0"
 * @param kind "cpu", or a plugin's
 * @param memoryBytes its memory
 * @param speed as the device states it, in CPU threads' worth
 * @param experts how many it holds now, in all layers; 0 outside a model
 * @param usedBytes the memory that they take
 */
public record Device(
    String name, String kind, long memoryBytes, double speed, long experts, long usedBytes) {

  static List<Device> listOf(long model) {
    long count = Calls.output(out -> Native.mx_device_count(model, out));
    List<Device> devices = new ArrayList<>();
    try (var info = new mx_device_info()) {
      for (long index = 0; index < count; index++) {
        Native.mx_device_get_info(model, index, info);
        devices.add(
            new Device(
                info.getName(),
                info.getKind(),
                info.getMemory_bytes(),
                info.getSpeed(),
                info.getExperts(),
                info.getUsed_bytes()));
      }
    }
    return List.copyOf(devices);
  }
}
