using System.Numerics;
using CNTK.Interop;

namespace CNTK;

/// <summary>
/// A batch of sequences, in host memory whatever its device. Besides float and double, its numbers may be integers or
/// bool, as those of ONNX models often are.
/// </summary>
public sealed partial class Value : IDisposable
{
    // An array's axes get their meaning only from the variable that it is for.
    private NDArrayView? view;
    private Packed data;
    private Layout layout;

    /// <param name="data">A sample's axes, then perhaps the sequence's and then perhaps the batch's.</param>
    public Value(NDArrayView data) : this(data.AsSequence(1), Layout.Tensor, data.Device, data.IsReadOnly) => view = data;

    internal Value(Packed packed, Layout axes, DeviceDescriptor device, bool readOnly) =>
        (data, layout, Device, IsReadOnly) = (packed, axes, device, readOnly);

    public DeviceDescriptor Device { get; }
    public bool IsReadOnly { get; }
    public bool IsValid => true;
    public bool IsSparse => data.RowStarts != null;
    public StorageFormat StorageFormat => IsSparse ? StorageFormat.SparseCSC : StorageFormat.Dense;
    public DataType DataType => Utils.DataTypeOf(data.Type);

    /// <summary>A sample's axes, the length of the longest sequence, and the number of sequences.</summary>
    public NDShape Shape => view?.Shape ?? data.Sample.AppendShape(layout switch
    {
        Layout.Sequence => [data.Lengths.Max(), data.Count],
        Layout.Batch => [data.Count],
        _ => Array.Empty<int>(),
    });

    /// <summary>How many samples it would take to pad each sequence to the longest.</summary>
    public int MaskedCount => data.Lengths.Max() * data.Count - data.Rows;

    /// <summary>Sequence i has the samples from SequenceStarts[i] to SequenceStarts[i + 1].</summary>
    public ReadOnlySpan<long> SequenceStarts => data.Starts;

    /// <summary>All samples end to end, without padding. Those of a dense value are not copied.</summary>
    public ReadOnlySpan<T> AsSpan<T>() => Numbers<T>(data.ToDense());

    /// <summary>The numbers of each sequence.</summary>
    public IList<IList<T>> GetDenseData<T>(Variable outputVariable)
    {
        Packed dense = For(outputVariable).ToDense();
        T[] numbers = Numbers<T>(dense);
        int width = dense.Sample.TotalSize;
        return [.. dense.Lengths.Select(IList<T> (length, i) => (List<T>)[.. numbers.AsSpan((int)dense.Starts[i] * width, length * width)])];
    }

    /// <summary>For each sample of each sequence, the place of its one number that is not 0.</summary>
    /// <exception cref="InvalidOperationException">A sample is not one-hot.</exception>
    public IList<IList<int>> GetOneHotData(Variable outputVariable) =>
        DataType == DataType.Double ? OneHot<double>(outputVariable) : OneHot<float>(outputVariable);

    public void CopyVariableValueTo<T>(Variable outputVariable, List<List<T>> sequences) => Refill(sequences, GetDenseData<T>(outputVariable));

    public void CopyVariableValueTo(Variable outputVariable, List<List<int>> sequences) => Refill(sequences, GetOneHotData(outputVariable));

    /// <summary>Does nothing: the memory is managed.</summary>
    public void Dispose() { }

    /// <summary>Does nothing: the memory is managed.</summary>
    public void Erase() { }

    internal void Assign(Packed packed, Layout axes) => (view, data, layout) = (null, packed, axes);

    /// <summary>As the sequences of a variable with this shape and these dynamic axes.</summary>
    internal Packed For(NDShape sample, Layout axes)
    {
        if (view == null) return data;
        Packed whole = view.AsSequence(sample.Rank);
        int length = axes == Layout.Sequence && view.Shape.Rank > sample.Rank ? view.Shape[sample.Rank] : 1;
        return whole with { Starts = Packed.Evenly(whole.Rows / Math.Max(length, 1), length) };
    }

    private Packed For(Variable variable) => view == null ? data : For(variable.Shape, variable.Layout);

    private static T[] Numbers<T>(Packed packed) => packed.Values.GetType() == typeof(T[])
        ? (T[])packed.Values
        : throw new ArgumentException($"the value holds {packed.Values.GetType().GetElementType()}, not {typeof(T)}");

    private IList<IList<int>> OneHot<T>(Variable variable) where T : INumber<T>
    {
        static int PlaceOfOne(T[] sample) => sample.Count(number => !T.IsZero(number)) == 1 && sample.Contains(T.One)
            ? Array.IndexOf(sample, T.One)
            : throw new InvalidOperationException("a sample is not one-hot");
        int width = For(variable).Sample.TotalSize;
        return [.. GetDenseData<T>(variable).Select(IList<int> (sequence) => sequence.Chunk(width).Select(PlaceOfOne).ToList())];
    }

    private static void Refill<T>(List<List<T>> list, IList<IList<T>> sequences)
    {
        list.Clear();
        list.AddRange(sequences.Cast<List<T>>());
    }
}
