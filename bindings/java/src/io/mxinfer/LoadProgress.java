package io.mxinfer;

/** Follows a model's loading. */
@FunctionalInterface
public interface LoadProgress {
  /** Called on the loading thread. What it throws cancels the load, and comes out of it. */
  void report(long doneBytes, long totalBytes);
}
