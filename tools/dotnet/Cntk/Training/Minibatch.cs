using CNTK.Interop;
using static CNTK.Interop.NativeTrain;

namespace CNTK.Training;

/// <summary>Data by name, in native memory: dispose it when its step is done.</summary>
public sealed unsafe class Minibatch : IDisposable
{
    public Minibatch()
    {
        Check(cntk_minibatch_create(out MinibatchHandle handle));
        Handle = handle;
    }

    internal Minibatch(MinibatchHandle handle) => Handle = handle;

    internal MinibatchHandle Handle { get; }

    /// <summary>Copies dense samples, which lie end to end.</summary>
    /// <param name="sequenceStarts">The first sample of each sequence, and then the number of samples. If empty, each sample is a sequence.</param>
    public Minibatch Set(Node input, ReadOnlySpan<float> samples, ReadOnlySpan<long> sequenceStarts = default)
    {
        int width = input.Description.Sample.TotalSize;
        if (samples.Length % width != 0) throw new ArgumentException($"{samples.Length} values don't make whole samples of '{input.Name}', which have {width}");
        long[] shape = [samples.Length / width, .. input.Description.Sample.ToRowMajor()];
        fixed (float* values = samples)
        fixed (long* extents = shape, starts = sequenceStarts)
        {
            var tensor = new Tensor
            {
                StructSize = (nuint)sizeof(Tensor),
                Values = values,
                Shape = extents,
                Rank = (nuint)shape.Length,
                Type = ElementType.Float32,
                SequenceStarts = starts,
                SequenceCount = (nuint)Math.Max(sequenceStarts.Length - 1, 0),
            };
            Check(cntk_minibatch_set(Handle, input.Name, &tensor));
        }
        return this;
    }

    /// <summary>Copies a value of any kind, such as one-hot labels.</summary>
    public Minibatch Set(Node input, Value value)
    {
        var (sample, _, layout, _) = input.Description;
        Packed data = value.For(sample, layout);
        if (data.Resets?.Contains((byte)0) == true) throw new ArgumentException("in a minibatch, a sequence can't go on from an earlier one");
        using var pins = new Pins();
        Tensor tensor = data.ToTensor(sample, layout, pins);
        Check(cntk_minibatch_set(Handle, input.Name, &tensor));
        return this;
    }

    public void Dispose() => Handle.Dispose();
}
