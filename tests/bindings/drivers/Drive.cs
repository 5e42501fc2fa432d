// See ../driver.py.
using System.Diagnostics;
using System.Globalization;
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
        case "cold":
            return Enumerable.Range(0, count).Select(_ => ColdStep(sessions[0])).Order().ElementAt(count / 2);
        case "warm":
            return WarmStep(sessions[0], count);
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

static double ColdStep(Session session)
{
    session.Evaluate();
    double start = Now();
    session.Step();
    return Now() - start;
}

static double WarmStep(Session session, int steps)
{
    session.Evaluate();
    double start = Now();
    for (int i = 0; i < steps; i++)
    {
        session.Step();
        session.Rewind(1);
    }
    return (Now() - start) / steps;
}
