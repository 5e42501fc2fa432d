package io.mxinfer;

import java.nio.channels.AsynchronousCloseException;
import java.nio.channels.spi.AbstractInterruptibleChannel;

/**
 * The right to cancel one call on a session, which lapses when that call ends.
 *
 * <p>It is a channel because that is the only way to learn of an interrupt during a native call.
 */
final class Cancellation extends AbstractInterruptibleChannel {
  private final long session;
  private boolean requested;
  private boolean lapsed;

  Cancellation(long session) {
    this.session = session;
  }

  synchronized void request() {
    if (!lapsed) {
      requested = true;
      Native.mx_session_cancel(session);
    }
  }

  /** Call this while the session is still claimed. */
  synchronized void lapse() {
    lapsed = true;
    if (requested) {
      Native.forget_cancel(session);
    }
  }

  /** Makes the call, and cancels it if this thread is interrupted. */
  void runInterruptibly(Runnable call) {
    try {
      begin();
      call.run();
    } finally {
      try {
        end(true);
      } catch (AsynchronousCloseException expected) {
        // The call has reported the cancel itself, unless it had already finished.
      }
      lapse();
    }
  }

  @Override
  protected void implCloseChannel() {
    request();
  }
}
