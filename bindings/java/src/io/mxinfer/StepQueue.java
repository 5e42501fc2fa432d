package io.mxinfer;

import java.util.HashMap;
import java.util.Map;
import java.util.function.BiConsumer;

/** One mx_queue, and at most one thread, serve all of a model's asynchronous steps. */
final class StepQueue {
  private static final int CAPACITY = 1 << 16;
  private static final long IDLE_MILLISECONDS = 1000;

  /** Each session holds a lease on it, so it is valid while any step is outstanding. */
  final Handle handle;

  private final long address;
  private final Map<Long, BiConsumer<Token, MxException>> receivers = new HashMap<>();
  private boolean receiving;

  StepQueue(long model) {
    handle =
        new Handle(
            "Model", out -> Native.mx_queue_create(model, CAPACITY, out), Native::mx_queue_free);
    address = handle.get(queue -> queue);
  }

  /** The receiver gets a token or a failure, on the queue's thread. It must not block. */
  synchronized void submit(long session, BiConsumer<Token, MxException> receiver) {
    if (!receiving) {
      Thread thread = new Thread(this::receive, "mxinfer");
      thread.setDaemon(true);
      thread.start();
      receiving = true;
    }
    Native.submit_one(address, session);
    receivers.put(session, receiver);
    if (receivers.size() == 1) {
      notifyAll();
    }
  }

  private void receive() {
    try (var completion = new mx_completion();
        var struct = new mx_token()) {
      while (awaitSteps()) {
        Native.mx_queue_wait(address, -1, completion, struct);
        Token token = null;
        MxException failure = null;
        try {
          completion.throw_if_failed();
          token = Token.of(struct);
        } catch (MxException error) {
          failure = error;
        }
        try {
          takeReceiver(completion.getSession()).accept(token, failure);
        } catch (RuntimeException | Error thrown) { // the other streams must go on
          Thread self = Thread.currentThread();
          self.getUncaughtExceptionHandler().uncaughtException(self, thrown);
        }
      }
    }
  }

  private synchronized BiConsumer<Token, MxException> takeReceiver(long session) {
    return receivers.remove(session);
  }

  private synchronized boolean awaitSteps() {
    if (receivers.isEmpty()) {
      try {
        wait(IDLE_MILLISECONDS);
      } catch (InterruptedException expected) {
        // An idle thread just ends early; a busy one still owes its results.
      }
    }
    receiving = !receivers.isEmpty();
    return receiving;
  }
}
