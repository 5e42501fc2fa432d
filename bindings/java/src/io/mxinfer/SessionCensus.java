package io.mxinfer;

/**
 * The collector cannot see native memory, so it might never run in a program that drops sessions
 * without closing them. As the JDK does for direct buffers, this asks for a collection when too
 * many are open. Where sessions are closed, that happens once each time their peak doubles.
 */
final class SessionCensus {
  private static final int LOWEST_LIMIT = 256;

  private static int open;
  private static int limit = LOWEST_LIMIT;

  private SessionCensus() {}

  static void opened() {
    if (countAndCheck()) {
      System.gc();
    }
  }

  static synchronized void freed(boolean byCollector) {
    open--;
    if (byCollector) {
      limit = Math.max(LOWEST_LIMIT, limit - 2);
    }
  }

  private static synchronized boolean countAndCheck() {
    if (++open <= limit) {
      return false;
    }
    limit = 2 * open;
    return true;
  }
}
