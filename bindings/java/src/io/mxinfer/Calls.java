package io.mxinfer;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.function.Consumer;

/** Conversions between Java's values and the native layer's. */
final class Calls {
  private Calls() {}

  /** Makes a call that has one output, and returns that. */
  static long output(Consumer<long[]> call) {
    long[] output = new long[1];
    call.accept(output);
    return output[0];
  }

  /** Makes a call whose output is an mx_buffer, and returns a copy of its bytes. */
  static byte[] bytes(Consumer<long[]> call) {
    long buffer = output(call);
    try {
      byte[] bytes = new byte[Math.toIntExact(Native.mx_buffer_size(buffer))];
      view(Native.mx_buffer_data(buffer), bytes.length).get(bytes);
      return bytes;
    } finally {
      Native.mx_buffer_free(buffer);
    }
  }

  static ByteBuffer wrap(byte[] bytes) {
    return ByteBuffer.wrap(bytes).order(ByteOrder.nativeOrder());
  }

  /** The view must not outlive the lease on its owner. */
  static ByteBuffer view(long address, long size) {
    ByteBuffer bytes = size == 0 ? ByteBuffer.allocate(0) : Native.buffer_at(address, size);
    return bytes.order(ByteOrder.nativeOrder());
  }

  static int[] ints(ByteBuffer bytes) {
    int[] values = new int[bytes.remaining() / Integer.BYTES];
    bytes.asIntBuffer().get(values);
    return values;
  }

  static float[] floats(ByteBuffer bytes) {
    float[] values = new float[bytes.remaining() / Float.BYTES];
    bytes.asFloatBuffer().get(values);
    return values;
  }

  /** Null gives 0, which means no limit or the default; a short time never does. */
  static long milliseconds(Duration time) {
    return time == null ? 0 : time.plusNanos(time.isNegative() ? -999_999 : 999_999).toMillis();
  }

  /** Adds to a listener the check that lets an interrupt cancel its call. */
  static LoadProgress interruptible(LoadProgress listener) {
    return (doneBytes, totalBytes) -> {
      if (Thread.currentThread().isInterrupted()) {
        throw new MxException(MxException.Code.CANCELLED, "the thread was interrupted");
      }
      listener.report(doneBytes, totalBytes);
    };
  }

  static int length(int[] values) {
    return values == null ? 0 : values.length;
  }

  static int length(double[] values) {
    return values == null ? 0 : values.length;
  }
}
