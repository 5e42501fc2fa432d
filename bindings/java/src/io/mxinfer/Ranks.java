package io.mxinfer;

import java.time.Duration;

/**
 * Makes a process one of several that share a model's experts. Null asks for the default.
 *
 * @param rank this process's number, from 0
 * @param count how many there are; with 0, both come from what torchrun, mpirun or Slurm set
 * @param rendezvous a folder that every rank can write to; by default MX_RENDEZVOUS, or the job's
 * @param networkInterface the interface to listen on, such as "eth0"; by default loopback
 * @param timeout how long to wait for a rank to join or to answer; by default a minute
 */
public record Ranks(
    int rank, int count, String rendezvous, String networkInterface, Duration timeout) {

  /** Takes everything from the environment. */
  public static Ranks fromEnvironment() {
    return new Ranks(0, 0, null, null, null);
  }

  void applyTo(mx_model_options options) {
    try (var struct = new mx_rank_options()) {
      struct.setRank(rank);
      struct.setCount(count);
      struct.setRendezvous(rendezvous);
      struct.setNetwork_interface(networkInterface);
      struct.setTimeout_milliseconds(Calls.milliseconds(timeout));
      options.set_ranks(struct);
    }
  }
}
