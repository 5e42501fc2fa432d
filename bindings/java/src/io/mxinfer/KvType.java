package io.mxinfer;

/** How the KV cache is kept. */
public enum KvType {
  /** In 16-bit floats. */
  F16(Native.MX_KV_F16),
  /** In 32-bit floats. */
  F32(Native.MX_KV_F32);

  final int value;

  KvType(int value) {
    this.value = value;
  }
}
