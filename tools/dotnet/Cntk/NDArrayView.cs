using CNTK.Interop;

namespace CNTK;

/// <summary>An array in host memory, for making a <see cref="Value"/>. A dense one is a view of the caller's numbers.</summary>
public sealed class NDArrayView : IDisposable
{
    private readonly Array values;
    private readonly (int[] Starts, int[] Indices)? sparse;

    public NDArrayView(NDShape viewShape, float[] dataBuffer, DeviceDescriptor device, bool readOnly = false)
        : this(viewShape, dataBuffer, null, device, readOnly) { }

    public NDArrayView(NDShape viewShape, double[] dataBuffer, DeviceDescriptor device, bool readOnly = false)
        : this(viewShape, dataBuffer, null, device, readOnly) { }

    public NDArrayView(NDShape viewShape, int[] colStarts, int[] rowIndices, float[] nonZeroValues, DeviceDescriptor device, bool readOnly = false)
        : this(viewShape, nonZeroValues, (colStarts, rowIndices), device, readOnly) { }

    public NDArrayView(NDShape viewShape, int[] colStarts, int[] rowIndices, double[] nonZeroValues, DeviceDescriptor device, bool readOnly = false)
        : this(viewShape, nonZeroValues, (colStarts, rowIndices), device, readOnly) { }

    private NDArrayView(NDShape shape, Array numbers, (int[], int[])? compressed, DeviceDescriptor device, bool readOnly)
    {
        if (compressed == null && numbers.Length != shape.TotalSize)
            throw new ArgumentException($"the shape {shape} needs {shape.TotalSize} values, not {numbers.Length}");
        (Shape, values, sparse, Device, IsReadOnly) = (shape, numbers, compressed, device, readOnly);
    }

    public NDShape Shape { get; }
    public DeviceDescriptor Device { get; }
    public bool IsReadOnly { get; }
    public bool IsSparse => sparse != null;
    public StorageFormat StorageFormat => IsSparse ? StorageFormat.SparseCSC : StorageFormat.Dense;
    public DataType DataType => values is float[] ? DataType.Float : DataType.Double;

    /// <summary>Does nothing: the memory is managed.</summary>
    public void Dispose() { }

    /// <summary>As one sequence, whose samples are the first <paramref name="rank"/> axes.</summary>
    internal Packed AsSequence(int rank)
    {
        rank = Math.Min(rank, Shape.Rank);
        NDShape sample = Shape.SubShape(0, rank);
        int rows = Shape.SubShape(rank).TotalSize;
        return sparse is var (starts, indices) ? Packed.Sparse(sample, rows, starts, indices, values) : new(values, sample, [0, rows]);
    }
}
