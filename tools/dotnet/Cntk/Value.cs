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
        Layout.Sequence => [data.Lengths.DefaultIfEmpty().Max(), data.Count],
        Layout.Batch => [data.Count],
        _ => Array.Empty<int>(),
    });

    /// <summary>How many samples it would take to pad each sequence to the longest.</summary>
    public int MaskedCount => data.Lengths.DefaultIfEmpty().Max() * data.Count - data.Rows;

    /// <summary>A dense array of this shape. Unless the value was made from one, it is a copy that is padded with zeros.</summary>
    public NDArrayView Data
    {
        get
        {
            if (view != null) return view;
            Packed dense = data.ToDense();
            Array padded = Array.CreateInstance(dense.Values.GetType().GetElementType()!, Shape.TotalSize);
            int width = dense.Sample.TotalSize;
            for (int i = 0; i < dense.Count; ++i)
                Array.Copy(dense.Values, dense.Starts[i] * width, padded, i * (padded.Length / dense.Count), (dense.Starts[i + 1] - dense.Starts[i]) * width);
            return new(Shape, padded, null, Device, IsReadOnly);
        }
    }

#if NET
    /// <summary>Sequence i has the samples from SequenceStarts[i] to SequenceStarts[i + 1].</summary>
    public ReadOnlySpan<long> SequenceStarts => data.Starts;

    /// <summary>All samples end to end, without padding. Those of a dense value are not copied.</summary>
    public ReadOnlySpan<T> AsSpan<T>() => Numbers<T>((view?.AsSequence(1) ?? data).ToDense());
#endif

    /// <summary>The numbers of each sequence.</summary>
    public IList<IList<T>> GetDenseData<T>(Variable outputVariable)
    {
        Packed dense = For(outputVariable).ToDense();
        T[] numbers = Numbers<T>(dense);
        int width = dense.Sample.TotalSize;
        return [.. dense.Lengths.Select(IList<T> (length, i) => new List<T>(new ArraySegment<T>(numbers, (int)dense.Starts[i] * width, length * width)))];
    }

    /// <summary>For each sample of each sequence, the place of its one number that is not 0.</summary>
    /// <exception cref="InvalidOperationException">A sample is not one-hot.</exception>
    public IList<IList<int>> GetOneHotData(Variable outputVariable)
    {
        Packed dense = For(outputVariable).ToDense();
        int width = dense.Sample.TotalSize;
        int PlaceOfOne(int row)
        {
            double[] sample = [.. Enumerable.Range(row * width, width).Select(i => Convert.ToDouble(dense.Values.GetValue(i)))];
            return sample.Count(number => number != 0) == 1 && Array.IndexOf(sample, 1.0) is >= 0 and int place
                ? place
                : throw new InvalidOperationException("a sample is not one-hot");
        }
        return [.. dense.Lengths.Select(IList<int> (length, i) => Enumerable.Range((int)dense.Starts[i], length).Select(PlaceOfOne).ToList())];
    }

    public void GetSparseData<T>(Variable outputVariable, out int sequenceLength, out IList<int> colStarts, out IList<int> rowIndices,
                                 out IList<T> nonZeroValues, out int numNonZeroValues)
    {
        Packed sparse = For(outputVariable);
        if (sparse is not { Count: 1, RowStarts: { } starts, Columns: { } columns }) throw new InvalidOperationException("the value is not one sparse sequence");
        (sequenceLength, nonZeroValues, numNonZeroValues) = (sparse.Rows, Numbers<T>(sparse).ToList(), columns.Length);
        (colStarts, rowIndices) = (starts.Select(start => (int)start).ToList(), columns.Select(column => (int)column).ToList());
    }

    public Value Alias(bool readOnly = false) => new(data, layout, Device, readOnly) { view = view };

    public Value DeepClone(bool readOnly = false) =>
        view != null ? new(view.DeepClone(readOnly)) : new(data with { Values = (Array)data.Values.Clone() }, layout, Device, readOnly);

    public void CopyFrom(Value source)
    {
        if (!source.Shape.Equals(Shape)) throw new ArgumentException($"the value has the shape {Shape}, but the source has {source.Shape}");
        Take(source.DeepClone());
    }

    public string AsString() => $"Value({Shape})";

    public void CopyVariableValueTo<T>(Variable outputVariable, List<List<T>> sequences) => Refill(sequences, GetDenseData<T>(outputVariable));

    public void CopyVariableValueTo(Variable outputVariable, List<List<int>> sequences) => Refill(sequences, GetOneHotData(outputVariable));

    /// <summary>Does nothing: the memory is managed.</summary>
    public void Dispose() { }

    /// <summary>Does nothing: the memory is managed.</summary>
    public void Erase() { }

    /// <summary>The pairs of variables and their data.</summary>
    internal static object Feeds(IEnumerable<KeyValuePair<Variable, Value>> values) =>
        values.Select(pair => new object?[] { pair.Key, pair.Value?.For(pair.Key) }).ToList();

    /// <summary>In an order that does not depend on the dictionary's.</summary>
    internal static List<Variable> KeysOf(IDictionary<Variable, Value> values) => [.. values.Keys.OrderBy(key => key.Handle.Identity)];

    /// <summary>The results are for its keys. A null entry is given a new value, and any other is overwritten.</summary>
    internal static void Store(IList<object?> results, IDictionary<Variable, Value> values, DeviceDescriptor device)
    {
        foreach (var (key, result) in KeysOf(values).Zip(results, (key, result) => (key, (Value)result!)))
        {
            if (values[key] is { } old) old.Take(result);
            else values[key] = new(result.data, result.layout, device, readOnly: false);
        }
    }

    internal NDArrayView AsArray() => new(Shape, data.Values, null, Device, readOnly: false);

    /// <summary>An array of the right size is written to.</summary>
    private void Take(Value other)
    {
        if (view is { IsSparse: false, IsReadOnly: false } && view.Shape.TotalSize == other.Shape.TotalSize && other.MaskedCount == 0) view.CopyFrom(other.Data);
        else (view, data, layout) = (other.view, other.data, other.layout);
    }

    /// <summary>As the sequences of a variable.</summary>
    internal Packed For(Variable variable)
    {
        if (view == null) return data;
        NDShape sample = variable.Shape;
        Packed whole = view.AsSequence(sample.Rank);
        int length = variable.HasSequenceAxis() && view.Shape.Rank > sample.Rank ? view.Shape[sample.Rank] : 1;
        return whole with { Starts = Packed.Evenly(whole.Rows / Math.Max(length, 1), length) };
    }

    private static T[] Numbers<T>(Packed packed) => packed.Values.GetType() == typeof(T[])
        ? (T[])packed.Values
        : throw new ArgumentException($"the value holds {packed.Values.GetType().GetElementType()}, not {typeof(T)}");

    private static void Refill<T>(List<List<T>> list, IList<IList<T>> sequences)
    {
        list.Clear();
        list.AddRange(sequences.Cast<List<T>>());
    }
}
