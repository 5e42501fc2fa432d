// The C# package, on the folder that conftest.py makes: SdkTests FOLDER
// Each public method is a test. A framework would have to come from nuget.org.
using System.Reflection;
using System.Text;
using System.Text.Json.Nodes;
using MxInfer;

int passed = 0, failed = 0;
var tests = new SdkTests(args[0]);
foreach (MethodInfo test in typeof(SdkTests).GetMethods().Where(m => m.DeclaringType == typeof(SdkTests)))
{
    try
    {
        await Task.Run(() => test.Invoke(tests, null) as Task ?? Task.CompletedTask).WaitAsync(TimeSpan.FromSeconds(20));
        passed++;
    }
    catch (Exception failure)
    {
        Console.WriteLine($"{test.Name}: {failure}");
        failed++;
    }
}
Console.WriteLine($"{passed} passed, {failed} failed");
return failed;

internal sealed class SdkTests(string materials)
{
    private readonly string _mixtral = $"{materials}/mixtral";
    private readonly Model _model = Model.Load($"{materials}/mixtral");
    private readonly Model _slow = Model.Load($"{materials}/slow");

    public void AnyTextSurvivesTheRoundTrip()
    {
        var random = new Random(1);
        using var tokenizer = Tokenizer.Load(_mixtral);
        for (int i = 0; i < 200; i++)
        {
            var points = Enumerable.Range(0, i % 20).Select(_ => random.Next(i % 2 == 0 ? 0x100 : 0x110000));
            string text = string.Concat(points.Where(Rune.IsValid).Select(char.ConvertFromUtf32));
            Equal(text, tokenizer.Decode(tokenizer.Encode(text)));
        }
    }

    public async Task AReplyGoesOnInAForkAndAfterRestoring()
    {
        var model = Model.Load($"{materials}/chat", new ModelOptions { Kv = KvType.Q8, PrefixCacheBytes = 1 << 24 });
        var sampling = new Sampling { JsonSchema = """{"const": "é😀"}""" };
        JsonArray messages = [new JsonObject { ["role"] = "user", ["content"] = new string('a', 99) }];
        using Session session = model.CreateSession(sampling, tenant: "one");
        using Session restored = model.CreateSession(sampling, tenant: "one");
        using Session stranger = model.CreateSession(sampling, tenant: "two");
        foreach (Session each in new[] { session, restored, stranger })
        {
            each.SetChat(messages);
            each.Step();
            Equal(each == restored, each.GetInfo().ReusedTokens > 99);
        }
        Equal(3, model.GetUsage().Sessions);
        string path = Path.GetTempFileName();
        session.Save(path);
        restored.Restore(path);
        File.Delete(path);
        model.Dispose();
        using Session fork = session.Fork();
        foreach (Session each in new[] { session, restored, fork })
        {
            Equal(Finish.JsonComplete, (await each.StreamAsync().LastAsync()).Finish);
            Equal("é😀", (string?)JsonNode.Parse((string)each.GetReply()["content"]!));
        }
    }

    public void LoadingOptionsReachTheLibrary()
    {
        double progress = 0;
        using var model = Model.Load(_mixtral, new ModelOptions
        {
            Weights = Weights.Q8,
            ContextLength = 40,
            MemoryLimit = Mx.ParseSize("1G"),
            Devices = "cpu:0,cpu:1",
            ExpertMap = ExpertMap.Create(new Placement("cpu:1")),
            Progress = (done, total) => progress = (double)done / total,
        });
        Equal((1.0, 40L, 21L), (progress, model.Info.ContextLength, model.GetDevices()[1].Experts));
        Equal(_model.Info, Model.Inspect(_mixtral));
        Equal(true, model.Info.WeightBytes < _model.Info.WeightBytes);
    }

    public void AnAdapterGivesWhatTheMergedModelDoes()
    {
        static float Score(Model model)
        {
            using Session session = model.CreateSession();
            session.Append(1, 5);
            return session.Score([9])[0];
        }
        using var adapted = Model.Load(_mixtral, new ModelOptions { Adapter = $"{materials}/lora é" });
        using var merged = Model.Load($"{materials}/merged");
        Equal(true, Math.Abs(Score(adapted) - Score(merged)) < 0.01);
        Equal(true, Math.Abs(Score(adapted) - Score(_model)) > 0.1);
    }

    public void AModelLoadsFromPartOfAFile()
    {
        using var file = File.OpenHandle($"{materials}/packed");
        using var packed = Model.Load(file, 100, RandomAccess.GetLength(file) - 100);
        var sampling = new Sampling { MaxTokens = 9 };
        Equal(_model.Generate("Hi", sampling), packed.Generate("Hi", sampling));
    }

    public void RoutingIsTracedProfiledAndPlanned()
    {
        using var model = Model.Load(_mixtral, new ModelOptions { Devices = "cpu:0,cpu:1" });
        using Session session = model.CreateSession(traceRouting: true);
        session.Append(1);
        session.Evaluate();
        int[] experts = session.GetTrace(0).Experts;
        using var profile = Profile.Parse(model.GetProfile(reset: true).Serialize(Format.Json));
        Equal(0, model.GetProfile().Layers[0].Tokens);
        Equal(1, profile.Layers[0].ExpertTokens[experts[0]]);
        Equal(1, profile.GetPairs(0)[(experts[0] * profile.Experts) + experts[1]]);
        Equal("cpu:1", profile.Devices[1].Name);

        model.SetExpertMap(profile.Plan(speeds: [1, 1000]).ExpertMap.With(new Placement("cpu:0", [2], [3])));
        Equal(true, model.GetExpertMap().Lookup(0, experts[0]).Contains("cpu:1"));
        Equal("cpu:0", model.GetExpertMap().Lookup(2, 3));
    }

    public void QuantizeWritesAFileThatLoads()
    {
        string output = $"{materials}/模型.gguf";
        Throws<OperationCanceledException>(() => Mx.Quantize(_mixtral, output, "F16", cancellationToken: new(true)));
        Equal(false, File.Exists(output));
        Mx.Quantize(_mixtral, output, "F16");
        using var model = Model.Load(output);
        Equal(true, model.Info.StoredBytes < _model.Info.StoredBytes);
    }

    public void APluginLoadsAndPassesItsCheck()
    {
        Equal("example", Mx.LoadBackend($"{materials}/plugin.so"));
        Equal(true, Mx.GetAvailableDevices().Any(device => device.Name == "example:0"));
        Equal(0, Mx.CheckBackend("example:0").Failures);
    }

    public async Task TwoRanksShareTheExperts()
    {
        var sampling = new Sampling { MaxTokens = 9 };
        string folder = Directory.CreateDirectory($"{materials}/rendezvous").FullName;
        (long, string) Answer(int rank)
        {
            var ranks = new Ranks { Rank = rank, Count = 2, Rendezvous = folder, Timeout = TimeSpan.FromSeconds(10) };
            using var model = Model.Load(_mixtral, new ModelOptions { Ranks = ranks });
            string text = model.Generate("Hi", sampling);
            model.WaitForRanks();
            return (model.Info.Rank, text);
        }
        Task<(long, string)> other = Task.Run(() => Answer(1));
        Equal((0, _model.Generate("Hi", sampling)), Answer(0));
        Equal((1, _model.Generate("Hi", sampling)), await other);
    }

    public async Task StreamsGiveTheirSoloAnswers()
    {
        static Sampling Seeded(int seed) => new() { Temperature = 1, Seed = seed, MaxTokens = 20, IgnoreEos = true };
        Token[][] answers = await Task.WhenAll(
            Enumerable.Range(0, 64).Select(seed => _model.StreamAsync("Hi", Seeded(seed)).ToArrayAsync().AsTask()));
        for (int seed = 0; seed < answers.Length; seed++)
        {
            Equal(true, _model.Stream("Hi", Seeded(seed)).SequenceEqual(answers[seed]));
        }
        Equal(false, answers[0].SequenceEqual(answers[1]));
    }

    public async Task ATokenCancels()
    {
        using Session session = WithLongPrompt(_slow);
        Throws<OperationCanceledException>(() => session.Step(Soon()));
        Throws<OperationCanceledException>(() => session.Score([1], Soon()));
        Throws<OperationCanceledException>(() => Model.Load(_mixtral, null, new CancellationToken(true)));
        Task stream = session.StreamAsync(Soon()).CountAsync().AsTask();
        Fails(ErrorCode.Busy, () => session.Step());
        await Task.WhenAny(stream);
        Equal(true, stream.IsCanceled);

        session.Rewind(3);
        for (int spins = 0; spins < 200; spins++) // some of these come after the step has finished
        {
            using var source = new CancellationTokenSource();
            Task step = session.StepAsync(source.Token).AsTask();
            Thread.SpinWait(20 * spins);
            source.Cancel();
            await Task.WhenAny(step);
            Equal(session.Step().Id, session.GetTokens()[^1]);
        }
    }

    public void ATimeoutLeavesTheSessionUsable()
    {
        using Session session = WithLongPrompt(_slow);
        session.SetTimeout(TimeSpan.FromTicks(1));
        Fails(ErrorCode.TimedOut, () => session.StepAsync().AsTask().GetAwaiter().GetResult());
        session.SetTimeout(null);
        session.Rewind(3);
        Equal(session.Step().Id, session.GetTopLogprobs(1).Ids[0]);
    }

    public async Task DisposingDuringAnotherThreadsStep()
    {
        var model = Model.Load($"{materials}/slow");
        Session session = WithLongPrompt(model), queued = WithLongPrompt(model);
        Task step = queued.StepAsync().AsTask();
        model.Dispose();
        Soon().Register(session.Dispose);
        Throws<OperationCanceledException>(() => session.Step());
        queued.Dispose();
        Throws<ObjectDisposedException>(() => queued.GetTokens());
        await Task.WhenAny(step);
        Equal(true, step.IsCanceled);
    }

    public void UseAfterDispose()
    {
        var model = Model.Load(_mixtral);
        var (session, tokenizer) = (model.CreateSession(), model.GetTokenizer());
        var (profile, map) = (model.GetProfile(), model.GetExpertMap());
        foreach (IDisposable resource in new IDisposable[] { model, session, tokenizer, profile, map })
        {
            resource.Dispose();
            resource.Dispose();
        }
        Throws<ObjectDisposedException>(() => model.CreateSession());
        Throws<ObjectDisposedException>(() => session.Step());
        Throws<ObjectDisposedException>(() => tokenizer.Encode("a"));
        Throws<ObjectDisposedException>(() => profile.Plan());
        Throws<ObjectDisposedException>(() => _model.SetExpertMap(map));
    }

    public void WhatACallbackThrowsComesOutOfTheLoad() => Throws<FormatException>(
        () => Model.Load(_mixtral, new ModelOptions { Progress = (_, _) => throw new FormatException() }));

    public void BadInputThrows()
    {
        using Session session = _model.CreateSession();
        session.Append(1);
        session.Step();
        Fails(ErrorCode.NotFound, () => Model.Load("/no/such/模型"));
        Fails(ErrorCode.InvalidArgument, () => Model.Load(null!));
        Fails(ErrorCode.InvalidArgument, () => Model.Load(_mixtral, new ModelOptions { Weights = (Weights)9 }));
        Fails(ErrorCode.InvalidArgument, () => session.Append(301));
        Fails(ErrorCode.ContextFull, () => session.Append(new int[513]));
        Fails(ErrorCode.InvalidArgument, () => _model.CreateSession(new Sampling { TopP = 2 }));
        Fails(ErrorCode.InvalidArgument, () => ExpertMap.Create(new Placement("cpu:0", [])));
        Fails(ErrorCode.BadFile, () => ExpertMap.Parse("{"u8));
        Fails(ErrorCode.InvalidArgument, () => Mx.RegisterBackend(0));
        Throws<ArgumentException>(() => Model.Load("a\0b"));
        Throws<ArgumentException>(() => session.Append("\ud800"));
        Throws<ArgumentException>(() => session.GetTopLogprobs(-1));
        Throws<ArgumentException>(() => session.GetLogits(new float[3]));
        Equal(2, session.GetTokens().Length);
    }

    private static CancellationToken Soon() => new CancellationTokenSource(200).Token;

    private static Session WithLongPrompt(Model model)
    {
        Session session = model.CreateSession();
        session.Append(new int[100_000]);
        return session;
    }

    private static void Equal<T>(T expected, T actual)
    {
        if (!EqualityComparer<T>.Default.Equals(expected, actual))
        {
            throw new InvalidOperationException($"Expected {expected}, but got {actual}.");
        }
    }

    private static T Throws<T>(Action call) where T : Exception
    {
        try
        {
            call();
        }
        catch (T expected)
        {
            return expected;
        }
        throw new InvalidOperationException($"Expected {typeof(T)}, but nothing was thrown.");
    }

    private static void Fails(ErrorCode code, Action call) => Equal(code, Throws<MxException>(call).Code);
}
