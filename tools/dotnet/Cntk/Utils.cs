using CNTK.Interop;

namespace CNTK;

public static class Utils
{
    /// <summary>The native library's release and commit.</summary>
    public static string Version => Native.Call<string>("Version");

    /// <summary>0, the default, is every core.</summary>
    public static void SetMaxNumCPUThreads(int numCPUThreads) => Native.Do("SetMaxNumCPUThreads", ("numCPUThreads", numCPUThreads));

    public static int GetMaxNumCPUThreads() => (int)CNTKLib.GetMaxNumCPUThreads();

    /// <summary>At Error, there are no warnings on standard error.</summary>
    public static void SetTraceLevel(TraceLevel value) => CNTKLib.SetTraceLevel(value);

    public static TraceLevel GetTraceLevel() => CNTKLib.GetTraceLevel();

    public static string DataTypeName(DataType dataType) => dataType.ToString();

    public static int DataTypeSize(DataType dataType) => System.Runtime.InteropServices.Marshal.SizeOf(TypeOf(dataType));

    public static bool IsSparseStorageFormat(StorageFormat storageFormat) => storageFormat != StorageFormat.Dense;

    public static string DeviceKindName(DeviceKind deviceKind) => deviceKind.ToString();

    public static string VariableKindName(VariableKind variableKind) => variableKind.ToString();

    internal static Type TypeOf(DataType type) => type switch
    {
        DataType.Float => typeof(float),
        DataType.Double => typeof(double),
        _ => throw new ArgumentException($"expected Float or Double, found {type}"),
    };

    internal static DataType DataTypeOf<T>() => typeof(T) == typeof(float) ? DataType.Float
        : typeof(T) == typeof(double) ? DataType.Double
        : throw new ArgumentException($"expected float or double, found {typeof(T)}");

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

/// <summary>CNTK's free functions. All but these are generated from schema/library.idl.</summary>
public partial class CNTKLib
{
    public const int SentinelValueForInferParamInitRank = int.MaxValue;
    public const int DefaultParamInitScale = 1;
    internal const uint SentinelValueForAutoSelectRandomSeed = uint.MaxValue - 2;

    public static Function PerDimMeanVarianceNormalize(Variable operand, NDArrayView mean, NDArrayView invStdDev, string name = "") =>
        PerDimMeanVarianceNormalize(operand, new Constant(mean), new Constant(invStdDev), name);

    public static double MomentumFromTimeConstant(double momTC) => MomentumAsTimeConstantSchedule(momTC)[0];

    public static TrainingParameterScheduleDouble MomentumAsTimeConstantSchedule(IEnumerable<double> schedule, uint epoch_size = 0) =>
        MomentumAsTimeConstantSchedule(new TrainingParameterScheduleDouble(schedule, epoch_size));

    public static TrainingParameterScheduleDouble MomentumAsTimeConstantSchedule(IEnumerable<PairSizeTDouble> schedule, uint epoch_size = 0) =>
        MomentumAsTimeConstantSchedule(new TrainingParameterScheduleDouble(schedule, epoch_size));

    public static Trainer CreateTrainer(Function? model, Function lossFunction, IEnumerable<Learner> parameterLearners) =>
        new(model, lossFunction, null, parameterLearners);

    public static Trainer CreateTrainer(Function? model, Function lossFunction, Function? evaluationFunction, IEnumerable<Learner> parameterLearners) =>
        new(model, lossFunction, evaluationFunction, parameterLearners);

    public static Evaluator CreateEvaluator(Function evaluationFunction) => new(evaluationFunction);
}
