using CNTK.Interop;
#if NET
using Floats = System.ReadOnlySpan<float>;
using Longs = System.ReadOnlySpan<long>;
#else
using Floats = float[];
using Longs = long[];
#endif

namespace CNTK.Training;

/// <summary>Data by name. Each input takes the data that has its name or its uid.</summary>
public sealed class Minibatch : IDisposable
{
    internal Dictionary<string, Value> Data { get; } = [];

    /// <summary>Copies dense samples, which lie end to end.</summary>
    /// <param name="sequenceStarts">The first sample of each sequence, and then the number of samples. If empty, each sample is a sequence.</param>
    public Minibatch Set(Node input, Floats samples, Longs sequenceStarts = default!)
    {
        NDShape sample = input.Variable.Shape;
        int rows = Math.DivRem(samples.Length, sample.TotalSize, out int rest);
        if (rest != 0) throw new ArgumentException($"{samples.Length} values don't make whole samples of '{input.Name}', which have {sample.TotalSize}");
        long[] starts = sequenceStarts is { Length: > 0 } ? sequenceStarts.ToArray() : Packed.Evenly(rows);
        if (starts.Last() != rows) throw new ArgumentException($"the sequences have {starts.Last()} samples, but there are {rows}");
        Data[input.Name] = new(new Packed(samples.ToArray(), sample, starts), Layout.Sequence, DeviceDescriptor.CPUDevice, readOnly: true);
        return this;
    }

    /// <summary>Copies a value of any kind, such as one-hot labels.</summary>
    public Minibatch Set(Node input, Value value)
    {
        Data[input.Name] = value.DeepClone();
        return this;
    }

    /// <summary>Does nothing: the memory is managed.</summary>
    public void Dispose() { }

    internal Dictionary<Variable, Value> For(IEnumerable<Variable> inputs) => inputs.ToDictionary(input => input, input =>
        Data.TryGetValue(input.Uid, out Value? value) || Data.TryGetValue(input.Name, out value)
            ? value
            : throw new CNTKException(Status.Invalid, $"there is no data for the input {input}; the minibatch has {string.Join(", ", Data.Keys.DefaultIfEmpty("none"))}"));
}
