using CNTK.Interop;

namespace CNTK;

public static class Utils
{
    /// <summary>0 for every core.</summary>
    internal static int Threads { get; private set; }

    /// <summary>The native library's release and commit.</summary>
    public static string Version => NativeEval.Text(NativeEval.cntk_version());

    /// <summary>For each function that is first evaluated after this call.</summary>
    public static void SetMaxNumCPUThreads(int numCPUThreads)
    {
        ArgumentOutOfRangeException.ThrowIfNegative(numCPUThreads);
        Threads = numCPUThreads;
    }

    public static int GetMaxNumCPUThreads() => Threads > 0 ? Threads : Environment.ProcessorCount;

    internal static DataType DataTypeOf(ElementType type) => type switch
    {
        ElementType.Float32 => DataType.Float,
        ElementType.Float64 => DataType.Double,
        ElementType.UInt8 => DataType.UChar,
        ElementType.Int8 => DataType.Int8,
        ElementType.Int16 => DataType.Int16,
        _ => DataType.Unknown,
    };
}

/// <summary>The same as the static methods of <see cref="Function"/>.</summary>
public static class CNTKLib
{
    public static Function Combine(IList<Variable> operands, string name = "") => Function.Combine(operands, name);

    public static Function AsComposite(Function rootFunction, string name = "") => Function.AsComposite(rootFunction, name);
}
