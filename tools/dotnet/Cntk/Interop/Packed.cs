using System.Runtime.InteropServices;

namespace CNTK.Interop;

/// <summary>Sequences whose samples lie end to end, as in a cntk_tensor.</summary>
/// <param name="Starts">The first sample of each sequence, and then the number of samples.</param>
/// <param name="Continues">For each sequence, the one of the last call that it continues, or -1. Null if nobody has said.</param>
internal sealed unsafe record Packed(Array Values, NDShape Sample, long[] Starts, long[]? RowStarts = null, long[]? Columns = null, long[]? Continues = null)
{
    private static readonly (ElementType Code, Type Type)[] Types =
    [
        (ElementType.Float32, typeof(float)), (ElementType.Float64, typeof(double)), (ElementType.Int64, typeof(long)),
        (ElementType.Int32, typeof(int)), (ElementType.Int16, typeof(short)), (ElementType.Int8, typeof(sbyte)),
        (ElementType.UInt64, typeof(ulong)), (ElementType.UInt32, typeof(uint)), (ElementType.UInt16, typeof(ushort)),
        (ElementType.UInt8, typeof(byte)), (ElementType.Bool, typeof(bool)),
    ];

    public ElementType Type { get; } = Array.Find(Types, known => known.Type == Values.GetType().GetElementType()) is { Type: not null } found
        ? found.Code
        : throw new ArgumentException($"a value can't hold {Values.GetType().GetElementType()}");

    public int Count => Starts.Length - 1;
    public int Rows => (int)Starts[Count];
    public IEnumerable<int> Lengths => Enumerable.Range(0, Count).Select(i => (int)(Starts[i + 1] - Starts[i]));

    public static long[] StartsOf(IEnumerable<int> lengths)
    {
        long total = 0;
        return [0, .. lengths.Select(length => total += length)];
    }

    public static long[] Evenly(int count, int length = 1) => StartsOf(Enumerable.Repeat(length, count));

    private static long[] Copy(long* numbers, long count)
    {
        var copy = new long[count];
        if (count > 0) Marshal.Copy((nint)numbers, copy, 0, copy.Length);
        return copy;
    }

    /// <summary>Copies a result.</summary>
    public static Packed From(in Tensor tensor, bool hasRows)
    {
        long[] shape = Copy(tensor.Shape, (long)tensor.Rank);
        NDShape sample = NDShape.FromRowMajor(shape.Skip(hasRows ? 1 : 0));
        int rows = hasRows ? checked((int)shape[0]) : 1;
        long[]? rowStarts = tensor.RowStarts == null ? null : Copy(tensor.RowStarts, rows + 1);
        ElementType code = tensor.Type;
        Array values = Array.CreateInstance(Types.First(known => known.Code == code).Type, rowStarts?[rows] ?? checked(rows * sample.TotalSize));
        using var pins = new Pins();
        Buffer.MemoryCopy(tensor.Values, pins.Of(values), Buffer.ByteLength(values), Buffer.ByteLength(values));
        return new(values, sample, tensor.SequenceStarts == null ? Evenly(rows) : Copy(tensor.SequenceStarts, (long)tensor.SequenceCount + 1),
                   rowStarts, rowStarts == null ? null : Copy(tensor.Columns, values.Length));
    }

    public Tensor ToTensor(Layout layout, Pins pins)
    {
        long[] shape = layout == Layout.Tensor ? Sample.ToRowMajor() : [Rows, .. Sample.ToRowMajor()];
        return new()
        {
            StructSize = (nuint)sizeof(Tensor),
            Values = pins.Of(Values),
            Shape = (long*)pins.Of(shape),
            Rank = (nuint)shape.Length,
            Type = Type,
            SequenceStarts = layout == Layout.Tensor ? null : (long*)pins.Of(Starts),
            SequenceCount = (nuint)Count,
            RowStarts = (long*)pins.Of(RowStarts),
            Columns = (long*)pins.Of(Columns),
        };
    }

    /// <summary>The same sequences without compression.</summary>
    public Packed ToDense()
    {
        if (RowStarts == null) return this;
        int width = Sample.TotalSize;
        Array dense = Array.CreateInstance(Values.GetType().GetElementType()!, checked(Rows * width));
        for (long row = 0; row < Rows; ++row)
        {
            for (long i = RowStarts[row]; i < RowStarts[row + 1]; ++i) Array.Copy(Values, i, dense, row * width + Columns![i], 1);
        }
        return new(dense, Sample, Starts, Continues: Continues);
    }

    /// <summary>Fails unless the arrays describe <paramref name="rows"/> sparse samples.</summary>
    public static Packed Sparse(NDShape sample, int rows, int[] starts, int[] columns, Array values)
    {
        if (starts.Length != rows + 1 || starts[0] != 0 || starts[rows] != values.Length || columns.Length != values.Length ||
            Enumerable.Range(0, rows).Any(row => starts[row] > starts[row + 1]))
        {
            throw new ArgumentException($"{rows} sparse samples need {rows + 1} starts that rise from 0 to the number of values, and an index for each value");
        }
        int width = sample.TotalSize;
        foreach (int column in columns)
        {
            if (column < 0 || column >= width) throw new ArgumentException($"the index {column} is out of range: a sample has {width} values");
        }
        return new((Array)values.Clone(), sample, [0, rows], Array.ConvertAll(starts, i => (long)i), Array.ConvertAll(columns, i => (long)i));
    }

    /// <summary>Each part is one sequence of the result.</summary>
    public static Packed Join(NDShape sample, IReadOnlyList<Packed> parts)
    {
        if (parts.Count == 0) throw new ArgumentException("there are no sequences");
        if (parts.Any(part => part.Type != parts[0].Type || (part.RowStarts == null) != (parts[0].RowStarts == null)))
            throw new ArgumentException("the sequences differ in type or storage");
        long[] firsts = StartsOf(parts.Select(part => part.Values.Length));
        Array values = Array.CreateInstance(parts[0].Values.GetType().GetElementType()!, firsts[parts.Count]);
        for (int i = 0; i < parts.Count; ++i) parts[i].Values.CopyTo(values, firsts[i]);
        long[] starts = StartsOf(parts.Select(part => part.Rows));
        return parts[0].RowStarts == null
            ? new(values, sample, starts)
            : new(values, sample, starts,
                  [0, .. parts.SelectMany((part, i) => part.RowStarts!.Skip(1).Select(start => start + firsts[i]))],
                  [.. parts.SelectMany(part => part.Columns!)]);
    }
}
