import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mxinfer.Device;
import io.mxinfer.ExpertMap;
import io.mxinfer.Format;
import io.mxinfer.KvType;
import io.mxinfer.Message;
import io.mxinfer.Model;
import io.mxinfer.ModelOptions;
import io.mxinfer.Mx;
import io.mxinfer.MxException;
import io.mxinfer.MxException.Code;
import io.mxinfer.Placement;
import io.mxinfer.Profile;
import io.mxinfer.Ranks;
import io.mxinfer.Sampling;
import io.mxinfer.Session;
import io.mxinfer.Token;
import io.mxinfer.Tokenizer;
import io.mxinfer.Weights;
import java.nio.BufferOverflowException;
import java.nio.FloatBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Flow;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

/** The Java package, on the folder that conftest.py makes. */
@Timeout(20)
final class SdkTest {
  private static final String MATERIALS = System.getProperty("materials");
  private static final String MIXTRAL = MATERIALS + "/mixtral";
  private static final Model MODEL = Model.load(MIXTRAL);
  private static final Model SLOW = Model.load(Path.of(MATERIALS, "slow"));

  /** Records each signal: a token, a throwable, or "complete". */
  private static final class Recorder implements Flow.Subscriber<Token> {
    private final BlockingQueue<Object> signals = new LinkedBlockingQueue<>();
    private Flow.Subscription subscription;

    Recorder(Session session) {
      session.publisher().subscribe(this);
    }

    @Override
    public void onSubscribe(Flow.Subscription given) {
      subscription = given;
    }

    @Override
    public void onNext(Token token) {
      signals.add(token);
    }

    @Override
    public void onError(Throwable failure) {
      signals.add(failure);
    }

    @Override
    public void onComplete() {
      signals.add("complete");
    }
  }

  private static Session seeded(int seed) {
    Session session =
        MODEL.newSession(
            Sampling.builder().temperature(1).seed(seed).maxTokens(20).ignoreEos(true).build());
    session.append(seed);
    return session;
  }

  private static Session withLongPrompt(Model model) {
    Session session = model.newSession();
    session.append(new int[100_000]);
    return session;
  }

  private static float score(Model model) {
    try (Session session = model.newSession()) {
      session.append(1, 5);
      return session.score(9)[0];
    }
  }

  private static void assertFails(Code code, Executable call) {
    assertEquals(code, assertThrows(MxException.class, call).code());
  }

  private static void assertUsable(Session session) {
    session.rewind(3);
    assertEquals(session.step().id(), session.tokens()[3]);
  }

  private static void awaitIdle(Session session) throws InterruptedException {
    while (true) {
      try {
        session.tokens();
        return;
      } catch (MxException busy) {
        Thread.sleep(1);
      }
    }
  }

  private static void soon(Runnable action) {
    CompletableFuture.delayedExecutor(200, TimeUnit.MILLISECONDS).execute(action);
  }

  @Test
  void replyGoesOnInForkAndAfterRestoring(@TempDir Path folder) {
    var options = ModelOptions.builder().kv(KvType.Q8).prefixCacheBytes(1 << 24).build();
    var sampling = Sampling.builder().jsonSchema("{\"const\": \"é😀\"}").build();
    List<Message> messages = List.of(Message.system("a".repeat(99)), Message.user("Hi"));
    Model model = Model.load(MATERIALS + "/chat", options);
    try (Session session = model.newSession(sampling, "one");
        Session restored = model.newSession(sampling, "one");
        Session stranger = model.newSession(sampling, "two")) {
      for (Session each : List.of(session, restored, stranger)) {
        each.setChat(messages);
        each.step();
        assertEquals(each == restored, each.info().reusedTokens() > 99);
      }
      assertEquals(3, model.usage().sessions());
      session.save(folder.resolve("saved"));
      restored.restore(folder.resolve("saved"));
      model.close();
      try (Session fork = session.fork()) {
        for (Session each : List.of(session, restored, fork)) {
          Token token = each.stepAsync().join();
          while (!token.isLast()) {
            token = each.step();
          }
          assertEquals(Token.Finish.JSON_COMPLETE, token.finish());
          assertEquals(session.reply(), each.reply());
        }
      }
    }
  }

  @Test
  void anyTextSurvivesTheRoundTrip() {
    var random = new Random(1);
    try (Tokenizer tokenizer = Tokenizer.load(MIXTRAL)) {
      for (int i = 0; i < 200; i++) {
        IntStream drawn = random.ints(i % 20, 0, i % 2 == 0 ? 0x100 : 0x110000);
        int[] points = drawn.filter(p -> Character.getType(p) != Character.SURROGATE).toArray();
        String text = new String(points, 0, points.length);
        assertEquals(text, tokenizer.decode(tokenizer.encode(text)));
      }
    }
  }

  @Test
  void loadingOptionsReachTheLibrary() {
    List<Double> reports = new ArrayList<>();
    ModelOptions options =
        ModelOptions.builder()
            .weights(Weights.Q8)
            .contextLength(40)
            .memoryLimit(Mx.parseSize("1G"))
            .devices("cpu:0,cpu:1")
            .expertMap(ExpertMap.of(Placement.on("cpu:1")))
            .progress((done, total) -> reports.add((double) done / total))
            .build();
    try (Model model = Model.load(MIXTRAL, options)) {
      assertEquals(1, reports.get(reports.size() - 1));
      assertEquals(List.of(0L, 21L), model.devices().stream().map(Device::experts).toList());
      assertEquals(40, model.info().contextLength());
      assertEquals(MODEL.info(), Model.inspect(MIXTRAL, ModelOptions.DEFAULT));
      assertTrue(model.info().weightBytes() < MODEL.info().weightBytes());
    }
  }

  @Test
  void adapterGivesWhatTheMergedModelDoes() {
    var options = ModelOptions.builder().adapter(Path.of(MATERIALS, "lora é")).build();
    try (Model adapted = Model.load(MIXTRAL, options);
        Model merged = Model.load(MATERIALS + "/merged")) {
      assertEquals(score(merged), score(adapted), 0.01);
      assertNotEquals(score(MODEL), score(adapted), 0.1);
    }
  }

  @Test
  void routingIsTracedProfiledAndPlanned() {
    try (Model model = Model.load(MIXTRAL, ModelOptions.builder().devices("cpu:0,cpu:1").build());
        Session session = model.newTracedSession(Sampling.DEFAULT)) {
      session.append(1);
      session.evaluate();
      int[] experts = session.trace(0).ids();
      Profile profile = Profile.parse(model.profileAndReset().serialize(Format.JSON));
      assertEquals(0, model.profile().layers().get(0).tokens());
      assertEquals(1, profile.layers().get(0).expertTokens()[experts[0]]);
      assertEquals(1, profile.pairs(0)[experts[0] * profile.experts() + experts[1]]);
      assertEquals("cpu:1", profile.devices().get(1).name());

      ExpertMap planned = profile.plan(null, new double[] {1, 1000}, null).expertMap();
      model.setExpertMap(planned.with(Placement.on("cpu:0").layers(2).experts(3)));
      assertTrue(model.getExpertMap().lookup(0, experts[0]).contains("cpu:1"));
      assertEquals("cpu:0", model.getExpertMap().lookup(2, 3));
    }
  }

  @Test
  void quantizeWritesFileThatLoads(@TempDir Path folder) {
    Path output = folder.resolve("模型.gguf");
    Mx.quantize(MIXTRAL, output.toString(), "F16");
    try (Model model = Model.load(output)) {
      assertEquals(MODEL.info().experts(), model.info().experts());
      assertTrue(model.info().storedBytes() < MODEL.info().storedBytes());
    }
  }

  @Test
  void pluginLoadsAndPassesItsCheck() {
    assertEquals("example", Mx.loadBackend(MATERIALS + "/plugin.so"));
    assertTrue(Mx.availableDevices().stream().anyMatch(d -> "example:0".equals(d.name())));
    assertEquals(0, Mx.checkBackend("example:0", Weights.STORED).failures());
  }

  @Test
  void twoRanksShareTheExperts(@TempDir Path folder) {
    Sampling sampling = Sampling.builder().maxTokens(9).build();
    IntFunction<String> answer =
        rank -> {
          var ranks = new Ranks(rank, 2, folder.toString(), null, Duration.ofSeconds(10));
          try (Model model = Model.load(MIXTRAL, ModelOptions.builder().ranks(ranks).build())) {
            String text = model.generate("Hi", sampling);
            model.waitForRanks();
            return model.info().rank() + text;
          }
        };
    CompletableFuture<String> other = CompletableFuture.supplyAsync(() -> answer.apply(1));
    assertEquals(0 + MODEL.generate("Hi", sampling), answer.apply(0));
    assertEquals(1 + MODEL.generate("Hi", sampling), other.join());
  }

  @Test
  void publishersGiveTheirSoloAnswers() throws InterruptedException {
    List<Recorder> recorders =
        IntStream.range(0, 64).mapToObj(i -> new Recorder(seeded(i))).toList();
    recorders.forEach(recorder -> recorder.subscription.request(Long.MAX_VALUE));
    for (int i = 0; i < recorders.size(); i++) {
      for (Token token : seeded(i).stream().toList()) {
        assertEquals(token, recorders.get(i).signals.take());
      }
      assertEquals("complete", recorders.get(i).signals.take());
    }
    assertNotEquals(seeded(0).stream().toList(), seeded(1).stream().toList());
  }

  @Test
  void publisherNeverRunsAheadOfDemand() throws InterruptedException {
    Session session = seeded(1);
    var recorder = new Recorder(session);
    recorder.subscription.request(2);
    assertInstanceOf(Token.class, recorder.signals.take());
    assertInstanceOf(Token.class, recorder.signals.take());
    assertNull(recorder.signals.poll(50, TimeUnit.MILLISECONDS));
    assertEquals(3, session.tokens().length);
    recorder.subscription.request(0);
    assertInstanceOf(IllegalArgumentException.class, recorder.signals.take());
  }

  @Test
  void cancellingSubscriptionOrFutureCancelsTheStep() throws InterruptedException {
    Session session = withLongPrompt(SLOW);
    var recorder = new Recorder(session);
    recorder.subscription.request(1);
    assertFails(Code.BUSY, session::step);
    recorder.subscription.cancel();
    awaitIdle(session);
    session.stepAsync().cancel(true);
    awaitIdle(session);
    assertEquals(100_000, session.tokens().length);
    assertTrue(recorder.signals.isEmpty());
    assertUsable(session);
  }

  @Test
  void interruptionCancels() {
    Session session = withLongPrompt(SLOW);
    for (Executable call :
        List.<Executable>of(session::step, session::evaluate, () -> session.score(1))) {
      soon(Thread.currentThread()::interrupt);
      assertFails(Code.CANCELLED, call);
      assertFails(Code.CANCELLED, () -> Model.load(MIXTRAL));
      assertTrue(Thread.interrupted());
    }
    assertUsable(session);
  }

  @Test
  void timeoutLeavesTheSessionUsable() {
    Session session = withLongPrompt(SLOW);
    session.setTimeout(Duration.ofNanos(1));
    Throwable failure =
        assertThrows(CompletionException.class, session.stepAsync()::join).getCause();
    assertEquals(Code.TIMED_OUT, ((MxException) failure).code());
    session.setTimeout(null);
    assertUsable(session);
  }

  @Test
  void closingDuringAnotherThreadsStep() {
    Model model = Model.load(MATERIALS + "/slow");
    Session session = withLongPrompt(model);
    Session queued = withLongPrompt(model);
    CompletableFuture<Token> step = queued.stepAsync();
    model.close();
    soon(session::close);
    assertFails(Code.CANCELLED, session::step);
    assertFalse(step.isDone());
    queued.close();
    assertInstanceOf(
        MxException.class, assertThrows(CompletionException.class, step::join).getCause());
  }

  @Test
  void useAfterClose() throws Exception {
    Model model = Model.load(MIXTRAL);
    Session session = model.newSession();
    Tokenizer tokenizer = model.tokenizer();
    Profile profile = model.profile();
    ExpertMap map = model.getExpertMap();
    for (AutoCloseable resource : List.of(model, session, tokenizer, profile, map)) {
      resource.close();
      resource.close();
    }
    for (Executable use :
        List.<Executable>of(
            model::newSession,
            session::step,
            session::stepAsync,
            () -> tokenizer.encode("a"),
            profile::plan,
            () -> MODEL.setExpertMap(map))) {
      assertThrows(IllegalStateException.class, use);
    }
  }

  @Test
  void whatCallbackThrowsComesOutOfTheLoad() {
    ModelOptions options =
        ModelOptions.builder().progress((done, total) -> List.of().get(0)).build();
    assertThrows(IndexOutOfBoundsException.class, () -> Model.load(MIXTRAL, options));
  }

  @Test
  void badInputThrows() {
    Session session = seeded(1);
    int best = session.step().id();
    assertFails(Code.NOT_FOUND, () -> Model.load("/no/such/模型"));
    assertFails(Code.INVALID_ARGUMENT, () -> Model.load((String) null));
    assertFails(Code.INVALID_ARGUMENT, () -> session.append(301));
    assertFails(Code.CONTEXT_FULL, () -> session.append(new int[513]));
    assertFails(Code.INVALID_ARGUMENT, () -> MODEL.newSession(Sampling.builder().topP(2).build()));
    assertFails(Code.INVALID_ARGUMENT, () -> ExpertMap.of(Placement.on("cpu:0").layers()));
    assertFails(Code.BAD_FILE, () -> ExpertMap.parse(new byte[] {'{'}));
    assertFails(Code.INVALID_ARGUMENT, () -> Mx.registerBackend(0));
    assertThrows(MxException.class, () -> Model.load(-1, 0, 100, ModelOptions.DEFAULT));
    assertThrows(IllegalArgumentException.class, () -> Model.load("a\0b"));
    assertThrows(IllegalArgumentException.class, () -> session.append("\ud800"));
    assertThrows(NullPointerException.class, () -> session.append((int[]) null));
    assertThrows(IndexOutOfBoundsException.class, () -> session.topLogprobs(-1));
    assertThrows(BufferOverflowException.class, () -> session.logits(FloatBuffer.allocate(3)));
    assertArrayEquals(new int[] {1, best}, session.tokens());
  }
}
