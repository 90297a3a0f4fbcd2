namespace CNTK;

/// <summary>The sizes of some axes, fastest-varying first: an image is width, height, channels.</summary>
public sealed class NDShape : IEquatable<NDShape>
{
    public static readonly int InferredDimension = -1;
    public static readonly int FreeDimension = -3;

    private readonly int[] sizes;

    public NDShape() : this(0) { }

    public NDShape(int numAxes) : this(numAxes, InferredDimension) { }

    public NDShape(int numAxes, int dimension) : this([.. Enumerable.Repeat(dimension, numAxes)]) { }

    private NDShape(int[] dimensions) => sizes = dimensions;

    public int Rank => sizes.Length;
    public IList<int> Dimensions => Array.AsReadOnly(sizes);
    public int this[int key] => sizes[key];
    public bool HasFreeDimension => sizes.Contains(FreeDimension);
    public bool HasInferredDimension => sizes.Contains(InferredDimension);
    public bool HasUnboundDimension => sizes.Any(size => size < 0);

    /// <exception cref="InvalidOperationException">A size is not known.</exception>
    public int TotalSize => HasUnboundDimension
        ? throw new InvalidOperationException($"the shape {this} has no fixed size")
        : sizes.Aggregate(1, (total, size) => checked(total * size));

    public static NDShape CreateNDShape(IEnumerable<int> dimensions) => new([.. dimensions]);

    public static implicit operator NDShape(int[] dim) => CreateNDShape(dim);

    public NDShape SubShape(int beginAxisId, int endAxisId) => new(sizes[beginAxisId..endAxisId]);

    public NDShape SubShape(int beginAxisId = 0) => SubShape(beginAxisId, Rank);

    public NDShape AppendShape(NDShape shape) => new([.. sizes, .. shape.sizes]);

    public string AsString() =>
        $"[{string.Join(" x ", sizes.Select(size => size == FreeDimension ? "*" : size == InferredDimension ? "?" : $"{size}"))}]";

    public override string ToString() => AsString();

    public bool Equals(NDShape? other) => other != null && sizes.SequenceEqual(other.sizes);

    public override bool Equals(object? obj) => Equals(obj as NDShape);

    public override int GetHashCode() => sizes.Aggregate(Rank, HashCode.Combine);

    internal static NDShape FromRowMajor(ReadOnlySpan<long> extents) =>
        CreateNDShape(Enumerable.Reverse(extents.ToArray()).Select(size => size < 0 ? FreeDimension : checked((int)size)));

    internal long[] ToRowMajor() => [.. Enumerable.Reverse(sizes).Select(size => (long)size)];
}
