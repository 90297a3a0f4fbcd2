using CNTK.Interop;

namespace CNTK;

/// <summary>
/// An array in host memory, whatever its device. A dense one is a view of the caller's numbers, or of the value of a
/// parameter or a constant.
/// </summary>
public sealed class NDArrayView : IDisposable
{
    private readonly Array? values;
    private readonly Variable? owner;
    private readonly (int[] Starts, int[] Indices)? sparse;
    private readonly int offset;

    /// <summary>Of zeros.</summary>
    public NDArrayView(DataType dataType, NDShape viewShape, DeviceDescriptor device)
        : this(viewShape, Array.CreateInstance(Utils.TypeOf(dataType), viewShape.TotalSize), null, device, false) { }

    public NDArrayView(NDShape viewShape, float[] dataBuffer, DeviceDescriptor device, bool readOnly = false)
        : this(viewShape, dataBuffer, null, device, readOnly) { }

    public NDArrayView(NDShape viewShape, double[] dataBuffer, DeviceDescriptor device, bool readOnly = false)
        : this(viewShape, dataBuffer, null, device, readOnly) { }

    public NDArrayView(NDShape viewShape, float[] dataBuffer, uint numBufferElements, DeviceDescriptor device, bool readOnly = false)
        : this(viewShape, dataBuffer, device, readOnly) { }

    public NDArrayView(NDShape viewShape, double[] dataBuffer, uint numBufferElements, DeviceDescriptor device, bool readOnly = false)
        : this(viewShape, dataBuffer, device, readOnly) { }

    public NDArrayView(NDShape viewShape, int[] colStarts, int[] rowIndices, float[] nonZeroValues, DeviceDescriptor device, bool readOnly = false)
        : this(viewShape, nonZeroValues, (colStarts, rowIndices), device, readOnly) { }

    public NDArrayView(NDShape viewShape, int[] colStarts, int[] rowIndices, double[] nonZeroValues, DeviceDescriptor device, bool readOnly = false)
        : this(viewShape, nonZeroValues, (colStarts, rowIndices), device, readOnly) { }

    internal NDArrayView(NDShape shape, Array numbers, (int[], int[])? compressed, DeviceDescriptor device, bool readOnly)
    {
        if (compressed == null && numbers.Length < shape.TotalSize)
            throw new ArgumentException($"the shape {shape} needs {shape.TotalSize} values, not {numbers.Length}");
        (Shape, values, sparse, Device, IsReadOnly) = (shape, numbers, compressed, device, readOnly);
    }

    internal NDArrayView(Variable leaf) => (Shape, owner, Device) = (leaf.Shape, leaf, DeviceDescriptor.CPUDevice);

    private NDArrayView(NDArrayView whole, NDShape shape, int start, bool readOnly)
    {
        if (whole.IsSparse && !shape.Equals(whole.Shape)) throw new NotSupportedException("a sparse array can't be sliced or reshaped");
        (values, owner, sparse, offset) = (whole.values, whole.owner, whole.sparse, whole.offset + start);
        (Shape, Device, IsReadOnly) = (shape, whole.Device, readOnly || whole.IsReadOnly);
    }

    public NDShape Shape { get; }
    public DeviceDescriptor Device { get; private set; }
    public bool IsReadOnly { get; }
    public bool IsSparse => sparse != null;
    public StorageFormat StorageFormat => IsSparse ? StorageFormat.SparseCSC : StorageFormat.Dense;
    public DataType DataType => owner?.DataType ?? (values is double[] ? DataType.Double : DataType.Float);

    /// <summary>All that it is a view of.</summary>
    private Array Whole => values ?? Native.Call<NDArrayView>("Variable.Value", ("self", owner)).Whole;

    public static NDArrayView RandomNormal<T>(NDShape shape, double mean, double stdDev, uint seed, DeviceDescriptor device) =>
        Random<T>("normal", shape, mean, stdDev, seed);

    public static NDArrayView RandomUniform<T>(NDShape shape, double rangeBegin, double rangeEnd, uint seed, DeviceDescriptor device) =>
        Random<T>("uniform1", shape, (rangeBegin + rangeEnd) / 2, (rangeEnd - rangeBegin) / 2, seed);

    public void SetValue(float value) => SetValue((double)value);

    public void SetValue(double value) => Write(Enumerable.Repeat(value, Shape.TotalSize).ToArray());

    public void CopyFrom(NDArrayView source)
    {
        if (source.Shape.TotalSize != Shape.TotalSize) throw new ArgumentException($"the array has the shape {Shape}, but the source has {source.Shape}");
        Write(source.AsSequence(1).ToDense().Values);
    }

    public void ChangeDevice(DeviceDescriptor device) => Device = device;

    public NDArrayView DeepClone(DeviceDescriptor device, bool readOnly = false) => new(Shape, (Array)Own().Clone(), sparse, device, readOnly);

    public NDArrayView DeepClone(bool readOnly = false) => DeepClone(Device, readOnly);

    public NDArrayView Alias(bool readOnly = false) => new(this, Shape, 0, readOnly);

    public NDArrayView AsShape(NDShape newShape) => newShape.TotalSize == Shape.TotalSize
        ? new(this, newShape, 0, false)
        : throw new ArgumentException($"the shapes {Shape} and {newShape} differ in size");

    /// <summary>A part that is contiguous. It has no axes beyond those of <paramref name="extent"/>.</summary>
    public NDArrayView SliceView(IEnumerable<int> startOffset, IEnumerable<int> extent, bool readOnly = false)
    {
        int[] starts = [.. startOffset], lengths = [.. extent];
        if (starts.Length != Shape.Rank || lengths.Length > Shape.Rank) throw new ArgumentException($"each axis of {Shape} needs a start");
        int first = 0;
        for (int axis = 0, stride = 1, size = 1; axis < starts.Length; stride *= Shape[axis++])
        {
            if (axis < lengths.Length && lengths[axis] == NDShape.InferredDimension) lengths[axis] = Shape[axis] - starts[axis];
            int length = axis < lengths.Length ? lengths[axis] : 1;
            if (starts[axis] < 0 || length < 0 || length > Shape[axis] - starts[axis] || (length > 1 && size != stride))
                throw new ArgumentException($"the slice of {Shape} is out of range, or is not contiguous");
            (size, first) = (size * length, first + starts[axis] * stride);
        }
        return new(this, lengths, first, readOnly);
    }

    public string AsString() => $"NDArrayView({Shape})";

    /// <summary>Does nothing: the memory is managed.</summary>
    public void Dispose() { }

    /// <summary>As one sequence, whose samples are the first <paramref name="rank"/> axes.</summary>
    internal Packed AsSequence(int rank)
    {
        rank = Math.Min(rank, Shape.Rank);
        NDShape sample = Shape.SubShape(0, rank);
        int rows = Shape.SubShape(rank).TotalSize;
        return sparse is var (starts, indices) ? Packed.Sparse(sample, rows, starts, indices, Whole) : new(Own(), sample, [0, rows]);
    }

    private static NDArrayView Random<T>(string kind, NDShape shape, double centre, double scale, uint seed) => Native.Call<NDArrayView>(
        "NDArrayView.Random", ("initializerType", kind), ("dataType", Utils.DataTypeOf<T>()), ("shape", shape), ("centre", centre), ("scale", scale), ("seed", Native.Seed(seed)));

    /// <summary>Just its own elements, which are a copy if there are more.</summary>
    private Array Own()
    {
        Array whole = Whole;
        if (IsSparse || whole.Length == Shape.TotalSize) return whole;
        Array part = Array.CreateInstance(whole.GetType().GetElementType()!, Shape.TotalSize);
        Array.Copy(whole, offset, part, 0, part.Length);
        return part;
    }

    private void Write(Array numbers)
    {
        if (IsReadOnly || IsSparse) throw new InvalidOperationException("the array is read-only, or sparse");
        Array whole = Whole;
        if (numbers is double[] doubles && whole is float[]) numbers = Array.ConvertAll(doubles, number => (float)number);
        numbers.CopyTo(whole, offset);
        if (owner != null) Native.Do("Variable.SetValue", ("self", owner), ("value", new NDArrayView(owner.Shape, whole, null, Device, false)));
    }
}
