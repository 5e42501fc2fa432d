package io.mxinfer;

/** Follows a model's loading or quantising. */
@FunctionalInterface
public interface LoadProgress {
  /** Called on the calling thread. What it throws cancels the call, and comes out of it. */
  void report(long doneBytes, long totalBytes);
}
