#if NET
using System.Runtime.CompilerServices;
#endif
using CNTK.Interop;

namespace CNTK;

// Each of these copies its data. A start flag that is false continues the sequence in the same place of the last call.
public sealed partial class Value
{
    // ---- Dense ----

#if NET
    /// <summary>Each sample is a sequence of its own.</summary>
    [OverloadResolutionPriority(-1)]
    public static Value CreateBatch<T>(NDShape sampleShape, ReadOnlySpan<T> batch, DeviceDescriptor device, bool readOnly = false) =>
        OfSamples(Dense(sampleShape, batch.ToArray()), device, readOnly);

    [OverloadResolutionPriority(-1)]
    public static Value CreateSequence<T>(NDShape sampleShape, ReadOnlySpan<T> sequence, bool sequenceStartFlag, DeviceDescriptor device, bool readOnly = false) =>
        OfSequences(Dense(sampleShape, sequence.ToArray()), [sequenceStartFlag], device, readOnly);
#endif

    /// <summary>Each sample is a sequence of its own.</summary>
    public static Value CreateBatch<T>(NDShape sampleShape, IEnumerable<T> batch, DeviceDescriptor device, bool readOnly = false) =>
        OfSamples(Dense(sampleShape, batch.ToArray()), device, readOnly);

    public static Value CreateBatch<T>(NDShape sampleShape, T[] dataBuffer, int dataStart, int dataSize, DeviceDescriptor device, bool readOnly = false) =>
        CreateBatch(sampleShape, (IEnumerable<T>)new ArraySegment<T>(dataBuffer, dataStart, dataSize), device, readOnly);

    public static Value CreateSequence<T>(NDShape sampleShape, IEnumerable<T> sequence, DeviceDescriptor device, bool readOnly = false) =>
        OfSequences(Dense(sampleShape, sequence.ToArray()), [], device, readOnly);

    public static Value CreateSequence<T>(NDShape sampleShape, IEnumerable<T> sequence, bool sequenceStartFlag, DeviceDescriptor device, bool readOnly = false) =>
        OfSequences(Dense(sampleShape, sequence.ToArray()), [sequenceStartFlag], device, readOnly);

    public static Value CreateBatchOfSequences<T>(NDShape sampleShape, IEnumerable<IEnumerable<T>> batchOfSequences, DeviceDescriptor device, bool readOnly = false) =>
        Create(sampleShape, batchOfSequences, [], device, readOnly);

    public static Value CreateBatchOfSequences<T>(NDShape sampleShape, IEnumerable<IEnumerable<T>> batchOfSequences, IEnumerable<bool> sequenceStartFlags, DeviceDescriptor device, bool readOnly = false) =>
        Create(sampleShape, batchOfSequences, sequenceStartFlags, device, readOnly);

    public static Value Create<T>(NDShape sampleShape, IEnumerable<IEnumerable<T>> sequences, IEnumerable<bool> sequenceStartFlags, DeviceDescriptor device, bool readOnly = false) =>
        OfSequences(Packed.Join(sampleShape, [.. sequences.Select(sequence => Dense(sampleShape, sequence.ToArray()))]), sequenceStartFlags, device, readOnly);

    // ---- One-hot ----

    public static Value CreateBatch<T>(int dimension, IEnumerable<int> batch, DeviceDescriptor device, bool readOnly = false) =>
        OfSamples(OneHot<T>(new NDShape(1, dimension), [.. batch]), device, readOnly);

    public static Value CreateSequence<T>(int dimension, IEnumerable<int> sequence, DeviceDescriptor device, bool readOnly = false) =>
        Create<T>(dimension, [sequence], [], device, readOnly);

    public static Value CreateSequence<T>(int dimension, IEnumerable<int> sequence, bool sequenceStartFlag, DeviceDescriptor device, bool readOnly = false) =>
        Create<T>(dimension, [sequence], [sequenceStartFlag], device, readOnly);

    public static Value CreateBatchOfSequences<T>(int dimension, IEnumerable<IEnumerable<int>> batchOfSequences, DeviceDescriptor device, bool readOnly = false) =>
        Create<T>(dimension, batchOfSequences, [], device, readOnly);

    public static Value CreateBatchOfSequences<T>(int dimension, IEnumerable<IEnumerable<int>> batchOfSequences, IEnumerable<bool> sequenceStartFlags, DeviceDescriptor device, bool readOnly = false) =>
        Create<T>(dimension, batchOfSequences, sequenceStartFlags, device, readOnly);

    public static Value Create<T>(int dimension, IEnumerable<IEnumerable<int>> sequences, IEnumerable<bool> sequenceStartFlags, DeviceDescriptor device, bool readOnly = false) =>
        Create<T>(new NDShape(1, dimension), sequences, sequenceStartFlags, device, readOnly);

    public static Value Create<T>(NDShape sampleShape, IEnumerable<IEnumerable<int>> sequences, IEnumerable<bool> sequenceStartFlags, DeviceDescriptor device, bool readOnly = false) =>
        OfSequences(Packed.Join(sampleShape, [.. sequences.Select(sequence => OneHot<T>(sampleShape, [.. sequence]))]), sequenceStartFlags, device, readOnly);

    // ---- Sparse: sample i has the values from colStarts[i] to colStarts[i + 1] ----

    public static Value CreateSequence<T>(NDShape sampleShape, int sequenceLength, int[] colStarts, int[] rowIndices, T[] nonZeroValues, bool sequenceStartFlag, DeviceDescriptor device, bool readOnly = false) =>
        OfSequences(Packed.Sparse(sampleShape, sequenceLength, colStarts, rowIndices, nonZeroValues), [sequenceStartFlag], device, readOnly);

    public static Value CreateSequence<T>(NDShape sampleShape, int sequenceLength, int[] colStarts, int[] rowIndices, T[] nonZeroValues, DeviceDescriptor device, bool readOnly = false) =>
        OfSequences(Packed.Sparse(sampleShape, sequenceLength, colStarts, rowIndices, nonZeroValues), [], device, readOnly);

    public static Value CreateSequence<T>(int dimension, int sequenceLength, int[] colStarts, int[] rowIndices, T[] nonZeroValues, bool sequenceStartFlag, DeviceDescriptor device, bool readOnly = false) =>
        CreateSequence(new NDShape(1, dimension), sequenceLength, colStarts, rowIndices, nonZeroValues, sequenceStartFlag, device, readOnly);

    public static Value CreateSequence<T>(int dimension, int sequenceLength, int[] colStarts, int[] rowIndices, T[] nonZeroValues, DeviceDescriptor device, bool readOnly = false) =>
        CreateSequence(new NDShape(1, dimension), sequenceLength, colStarts, rowIndices, nonZeroValues, device, readOnly);

    // ---- From an array for each sequence ----

    public static Value Create(NDShape sampleShape, IEnumerable<NDArrayView> sequences, DeviceDescriptor device, bool readOnly = false) =>
        Create(sampleShape, sequences, [], device, readOnly);

    public static Value Create(NDShape sampleShape, IEnumerable<NDArrayView> sequences, IEnumerable<bool> sequenceStartFlags, DeviceDescriptor device, bool readOnly = false, bool createNewCopy = false)
    {
        Packed[] parts = [.. sequences.Select(sequence => sequence.AsSequence(sampleShape.Rank))];
        if (Array.Find(parts, part => part.Sample.TotalSize != sampleShape.TotalSize) is { } other)
            throw new ArgumentException($"a sequence has samples of the shape {other.Sample}, not {sampleShape}");
        return OfSequences(Packed.Join(sampleShape, parts), sequenceStartFlags, device, readOnly);
    }

    private static Packed Dense<T>(NDShape sample, T[] numbers)
    {
        int width = sample.TotalSize;
        return width > 0 && numbers.Length > 0 && numbers.Length % width == 0
            ? new(numbers, sample, [0, numbers.Length / width])
            : throw new ArgumentException($"{numbers.Length} values don't make whole samples of the shape {sample}");
    }

    private static Packed OneHot<T>(NDShape sample, int[] indices)
    {
        T[] ones = [.. Enumerable.Repeat((T)Convert.ChangeType(1, typeof(T)), indices.Length)];
        return Packed.Sparse(sample, indices.Length, [.. Enumerable.Range(0, indices.Length + 1)], indices, ones);
    }

    private static Value OfSamples(Packed all, DeviceDescriptor device, bool readOnly) =>
        new(all with { Starts = Packed.Evenly(all.Rows) }, Layout.Sequence, device, readOnly);

    private static Value OfSequences(Packed all, IEnumerable<bool> startFlags, DeviceDescriptor device, bool readOnly)
    {
        long[] continues = [.. startFlags.Select((begins, i) => begins ? -1L : i)];
        if (continues.Length != 0 && continues.Length != all.Count)
            throw new ArgumentException($"there are {all.Count} sequences, but {continues.Length} start flags");
        return new(all with { Continues = continues.Length == 0 ? null : continues }, Layout.Sequence, device, readOnly);
    }
}
