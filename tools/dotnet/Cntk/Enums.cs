namespace CNTK;

public enum DataType { Unknown, Float, Double, UChar, Float16, Int8, Int16 }

public enum StorageFormat { Dense, SparseCSC, SparseBlockCol }

public enum DeviceKind { CPU, GPU }

public enum VariableKind { Input, Output, Parameter, Constant, Placeholder }

/// <summary>Weights never change here, so every kind of clone shares them.</summary>
public enum ParameterCloningMethod { Share, Clone, Freeze }

/// <summary>In loading it has no effect: a file's format is recognised by its bytes. In saving, CNTKv2 gives our native format.</summary>
public enum ModelFormat { CNTKv2, ONNX }
