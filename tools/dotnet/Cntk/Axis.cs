namespace CNTK;

/// <summary>A dynamic axis. All sequence axes look alike.</summary>
public sealed record Axis
{
    private Axis(string name, bool isOrdered) => (Name, IsOrdered) = (name, isOrdered);

    public string Name { get; }
    public bool IsOrdered { get; }
    public bool IsDynamic => true;
    public bool IsStatic => false;

    public static Axis DefaultBatchAxis() => new("defaultBatchAxis", false);

    public static Axis DefaultDynamicAxis() => new("defaultDynamicAxis", true);
}
