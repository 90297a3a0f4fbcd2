namespace CNTK;

/// <summary>A static axis by its number, fastest-varying first, or a dynamic axis by its name.</summary>
public sealed record Axis : IDisposable
{
    // As in cntk_axis.
    private const int AllStatic = 1000, All = 1001, Sequence = 1002, Batch = 1003, End = 1004;
    private static int uniqueAxes;

    private readonly int index;

    public Axis(int staticAxisIdx) : this(staticAxisIdx, $"staticAxisIdx={staticAxisIdx}") { }

    public Axis(string name, bool isOrderedDynamicAxis = true) : this(isOrderedDynamicAxis ? Sequence : Batch, name) { }

    internal Axis(int index, string name) => (this.index, Name) = (index, name);

    public string Name { get; }
    public bool IsStatic => index is < AllStatic or End;
    public bool IsDynamic => index is Sequence or Batch;
    public bool IsOrdered => IsStatic || index == Sequence;

    public static Axis DefaultBatchAxis() => new("defaultBatchAxis", false);

    public static Axis DefaultDynamicAxis() => new("defaultDynamicAxis");

    public static Axis OperandSequenceAxis() => new("__operandSequenceAxis");

    public static Axis AllStaticAxes() => new(AllStatic);

    public static Axis AllAxes() => new(All);

    public static Axis EndStaticAxis() => new(End);

    public static Axis NewUniqueDynamicAxis(string axisNamePrefix, bool isOrderedDynamicAxis = true) =>
        new($"{axisNamePrefix}_{Interlocked.Increment(ref uniqueAxes)}", isOrderedDynamicAxis);

    public static AxisVector DefaultInputVariableDynamicAxes() => [DefaultDynamicAxis(), DefaultBatchAxis()];

    public static AxisVector UnknownDynamicAxes() => [new("UnknownAxes")];

    public bool IsBatchAxis() => index == Batch;

    public bool IsSequenceAxis() => index == Sequence;

    public int StaticAxisIndex(bool checkStaticAxis = true) =>
        IsStatic || !checkStaticAxis ? index : throw new InvalidOperationException($"{this} is not static");

    public string AsString() => $"Axis('{Name}')";

    public override string ToString() => AsString();

    public void Dispose() { }
}
