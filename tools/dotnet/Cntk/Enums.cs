namespace CNTK;

public enum DataType { Unknown, Float, Double, UChar, Float16, Int8, Int16 }

public enum StorageFormat { Dense, SparseCSC, SparseBlockCol }

public enum DeviceKind { CPU, GPU }

public enum VariableKind { Input, Output, Parameter, Constant, Placeholder }

public enum TraceLevel { Error, Warning, Info }

public enum PoolingType { Max, Average }

public enum PaddingMode { CONSTANTPAD, REFLECTPAD, SYMMETRICPAD }

public enum DataUnit { Sweep, Sample, Minibatch }

public enum ParameterCloningMethod { Share, Clone, Freeze }

/// <summary>In loading it has no effect: a file's format is recognised by its bytes. In saving, CNTKv2 gives our native format only for a graph that V2 can't hold.</summary>
public enum ModelFormat { CNTKv2, ONNX }

/// <summary>For programs that name it. No value holds it: half precision is taken and given as float.</summary>
public readonly struct float16;
