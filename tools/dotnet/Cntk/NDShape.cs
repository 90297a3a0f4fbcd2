namespace CNTK;

/// <summary>The sizes of some axes, fastest-varying first: an image is width, height, channels.</summary>
public sealed class NDShape : IEquatable<NDShape>, IDisposable
{
    public static readonly int InferredDimension = -1;
    public static readonly int FreeDimension = -3;

    private readonly int[] sizes;

    public NDShape() : this(0) { }

    public NDShape(int numAxes) : this(numAxes, InferredDimension) { }

    public NDShape(int numAxes, int dimension) : this(Enumerable.Repeat(dimension, numAxes).ToArray()) { }

    public NDShape(uint numAxes) : this((int)numAxes) { }

    public NDShape(uint numAxes, uint dimension) : this((int)numAxes, (int)dimension) { }

    public NDShape(SizeTVector dimensions) : this(dimensions.Select(size => (int)size).ToArray()) { }

    private NDShape(int[] dimensions) => sizes = dimensions;

    public int Rank => sizes.Length;
    public IList<int> Dimensions => Array.AsReadOnly(sizes);
    public int this[int key] => sizes[key];
    public bool IsUnknown => Equals(Unknown());
    public bool HasFreeDimension => sizes.Contains(FreeDimension);
    public bool HasInferredDimension => sizes.Contains(InferredDimension);
    public bool HasUnboundDimension => sizes.Any(size => size < 0);

    /// <exception cref="InvalidOperationException">A size is not known.</exception>
    public int TotalSize => HasUnboundDimension
        ? throw new InvalidOperationException($"the shape {this} has no fixed size")
        : sizes.Aggregate(1, (total, size) => checked(total * size));

    public static NDShape Unknown() => new(1, -2);

    public static NDShape CreateNDShape(IEnumerable<int> dimensions) => new(dimensions.ToArray());

    public static implicit operator NDShape(int[] dim) => CreateNDShape(dim);

    public NDShape SubShape(int beginAxisId, int endAxisId) => CreateNDShape(new ArraySegment<int>(sizes, beginAxisId, endAxisId - beginAxisId));

    public NDShape SubShape(int beginAxisId = 0) => SubShape(beginAxisId, Rank);

    public NDShape AppendShape(NDShape shape) => CreateNDShape(sizes.Concat(shape.sizes));

    public bool IsScalar() => !HasUnboundDimension && TotalSize == 1;

    public void Dispose() { }

    public string AsString() =>
        $"[{string.Join(" x ", sizes.Select(size => size == FreeDimension ? "*" : size == InferredDimension ? "?" : $"{size}"))}]";

    public override string ToString() => AsString();

    public bool Equals(NDShape? other) => other != null && sizes.SequenceEqual(other.sizes);

    public override bool Equals(object? obj) => Equals(obj as NDShape);

    public override int GetHashCode() => sizes.Aggregate(Rank, (hash, size) => unchecked(hash * 31 + size));

    internal static NDShape FromRowMajor(IEnumerable<long> extents) =>
        CreateNDShape(extents.Reverse().Select(size => size < 0 ? FreeDimension : checked((int)size)));

    internal long[] ToRowMajor() => [.. Enumerable.Reverse(sizes).Select(size => (long)size)];
}
