using CNTK.Interop;

namespace CNTK.Training;

/// <summary>Shuffles and reads ahead, as a config's reader does. Warnings go to standard error.</summary>
public sealed class Reader : IDisposable
{
    /// <param name="settings">The keys of a reader section. Dots lead into sections, and numbers into lists.</param>
    /// <param name="sweeps">How often to go through the data; 0 for no end.</param>
    public Reader(IReadOnlyCollection<(string Name, object Value)> settings, long sweeps = 1) =>
        Source = Native.Call<MinibatchSource>("Reader.Open", ("settings", Node.Packed(settings)), ("sweeps", sweeps));

    internal MinibatchSource Source { get; }

    /// <summary>CNTK's text format, with a stream for each input: of its name and size, and sparse if it is.</summary>
    public static Reader Ctf(string path, IEnumerable<Node> inputs, long sweeps = 1, params (string Name, object Value)[] more)
    {
        List<(string, object)> settings = [("readerType", "CNTKTextFormatReader"), ("file", path), .. more];
        foreach (Node input in inputs)
        {
            settings.Add(($"input.{input.Name}.dim", input.Variable.Shape.TotalSize));
            settings.Add(($"input.{input.Name}.format", input.Variable.IsSparse ? "sparse" : "dense"));
        }
        return new(settings, sweeps);
    }

    /// <summary>The next whole sequences, up to so many samples; null at the end.</summary>
    public Minibatch? Next(long samples)
    {
        var minibatch = new Minibatch();
        foreach (var stream in Source.GetNextMinibatch((uint)Math.Min(checked((ulong)samples), uint.MaxValue))) minibatch.Data[stream.Key.m_name] = stream.Value.data;
        return minibatch.Data.Count == 0 ? null : minibatch;
    }

    /// <summary>All that are left.</summary>
    public IEnumerable<Minibatch> Minibatches(long samples)
    {
        while (Next(samples) is { } minibatch) yield return minibatch;
    }

    public void Dispose() => Source.Dispose();
}
