package io.mxinfer;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** One of the library's objects. It is freed once it is closed or collected, and not in use. */
final class Handle {
  private static final Cleaner CLEANER = Cleaner.create();

  private final String name;
  private final Lease lease;
  private final Cleaner.Cleanable ownShare;
  private volatile boolean closed;

  /** Keeps the address valid until it is closed, which must happen once for each {@link #lease}. */
  static final class Lease implements AutoCloseable {
    final long address;
    private final LongConsumer free;
    private final AtomicInteger holders = new AtomicInteger(1);

    private Lease(long address, LongConsumer free) {
      this.address = address;
      this.free = free;
    }

    /** For a holder. It works even after the handle has been closed. */
    Lease another() {
      holders.incrementAndGet();
      return this;
    }

    @Override
    public void close() {
      if (holders.decrementAndGet() == 0) {
        free.accept(address);
      }
    }
  }

  Handle(String name, Consumer<long[]> create, LongConsumer free) {
    this.name = name;
    lease = new Lease(Calls.output(create), free);
    ownShare = CLEANER.register(this, lease::close);
  }

  Lease lease() {
    Lease taken = leaseIfOpen();
    if (taken == null) {
      throw new IllegalStateException("this " + name + " is closed");
    }
    return taken;
  }

  Lease leaseIfOpen() {
    try {
      return closed || lease.holders.getAndUpdate(n -> n == 0 ? 0 : n + 1) == 0 ? null : lease;
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  <T> T get(LongFunction<T> call) {
    try (Lease held = lease()) {
      return call.apply(held.address);
    }
  }

  /** Makes a call whose output is an mx_buffer, and returns a copy of its bytes. */
  byte[] bytes(BiConsumer<Long, long[]> call) {
    return get(self -> Calls.bytes(out -> call.accept(self, out)));
  }

  void run(LongConsumer call) {
    try (Lease held = lease()) {
      call.accept(held.address);
    }
  }

  void close() {
    closed = true;
    ownShare.clean();
  }
}
