// See ../driver.py.
using System.Diagnostics;
using System.Globalization;
using System.Text.Json.Nodes;
using MxInfer;

using var model = Model.Load(args[0], new() { Weights = args[1] == "q4" ? Weights.Q4 : Weights.Stored });
while (Console.ReadLine()?.Split() is [string work, string workers, string count])
{
    Session[] sessions = [.. Enumerable.Range(5, Number(workers)).Select(id => OpenSession(id, Number(count)))];
    Console.WriteLine(Perform(work, sessions, Number(count)).ToString(CultureInfo.InvariantCulture));
    Array.ForEach(sessions, session => session.Dispose());
}

static int Number(string text) => int.Parse(text, CultureInfo.InvariantCulture);

static double Now() => Stopwatch.GetTimestamp() / (double)Stopwatch.Frequency;

Session OpenSession(int firstId, int steps)
{
    Session session = model.CreateSession(new Sampling { IgnoreEos = true, MaxTokens = steps });
    session.Append(firstId);
    return session;
}

double Perform(string work, Session[] sessions, int count)
{
    double start = Now();
    switch (work)
    {
        case "cold" or "warm":
            var times = Enumerable.Range(0, count).Select(i => TimeStep(sessions[0], work == "warm" && i > 0));
            return times.Order().ElementAt(count / 2);
        case "chat":
            sessions[0].SetChat(JsonNode.Parse(File.ReadAllText("request.json"))!);
            _ = sessions[0].Stream().Count();
            sessions[0].GetReply();
            break;
        case "json":
            string schema = File.ReadAllText("schema.json");
            sessions[0].SetSampling(new Sampling { IgnoreEos = true, MaxTokens = count, JsonSchema = schema });
            _ = sessions[0].Stream().Count();
            break;
        case "snapshot":
            sessions[0].Append([.. Enumerable.Range(0, count)]);
            sessions[0].Evaluate();
            start = Now();
            sessions[0].Save("session");
            sessions[0].Restore("session");
            break;
        case "threads":
            Task.WaitAll(sessions.Select(session =>
                Task.Factory.StartNew(() => session.Stream().Count(), TaskCreationOptions.LongRunning)));
            break;
        case "streams":
            Task.WaitAll(sessions.Select(session => session.StreamAsync().CountAsync().AsTask()));
            break;
        default:
            for (int i = 0; i < count; i++)
            {
                Session session = OpenSession(5, 1);
                session.Step();
                if (work == "closed")
                {
                    session.Dispose();
                }
            }
            break;
    }
    return Now() - start;
}

static double TimeStep(Session session, bool rewinds)
{
    if (rewinds)
    {
        session.Rewind(1);
    }
    else
    {
        session.Evaluate();
    }
    double start = Now();
    session.Step();
    return Now() - start;
}
