using CNTK.Interop;
using static CNTK.Interop.NativeTrain;

namespace CNTK.Training;

/// <summary>Shuffles and reads ahead, as a config's reader does. Warnings go to standard error.</summary>
public sealed unsafe class Reader : IDisposable
{
    /// <param name="settings">The keys of a reader section. Dots lead into sections, and numbers into lists.</param>
    /// <param name="sweeps">How often to go through the data; 0 for no end.</param>
    public Reader(IReadOnlyCollection<(string Name, object Value)> settings, long sweeps = 1)
    {
        using var pins = new Pins();
        var options = new ReaderOptions
        {
            StructSize = (nuint)sizeof(ReaderOptions),
            Settings = Setting.Of(settings, pins),
            SettingCount = (nuint)settings.Count,
            Sweeps = sweeps,
        };
        Check(cntk_reader_open(&options, out ReaderHandle handle));
        Handle = handle;
    }

    internal ReaderHandle Handle { get; }

    /// <summary>CNTK's text format, with a stream for each input: of its name and size, and sparse if it is.</summary>
    public static Reader Ctf(string path, IEnumerable<Node> inputs, long sweeps = 1, params (string Name, object Value)[] more)
    {
        List<(string, object)> settings = [("readerType", "CNTKTextFormatReader"), ("file", path), .. more];
        foreach (Node input in inputs)
        {
            settings.Add(($"input.{input.Name}.dim", input.Description.Sample.TotalSize));
            settings.Add(($"input.{input.Name}.format", input.Description.IsSparse ? "sparse" : "dense"));
        }
        return new(settings, sweeps);
    }

    /// <summary>The next whole sequences, up to so many samples; null at the end.</summary>
    public Minibatch? Next(long samples)
    {
        Check(cntk_reader_next(Handle, samples, out MinibatchHandle minibatch));
        return minibatch.IsInvalid ? null : new(minibatch);
    }

    /// <summary>All that are left. Each is disposed when the next is asked for.</summary>
    public IEnumerable<Minibatch> Minibatches(long samples)
    {
        while (Next(samples) is { } minibatch)
        {
            using (minibatch) yield return minibatch;
        }
    }

    public void Dispose() => Handle.Dispose();
}
