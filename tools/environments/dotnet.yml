# For the .NET library. `make test` and `make nuget` install it into .deps/dotnet.
name: cntk-dotnet
channels:
  - conda-forge
dependencies:
  - dotnet-sdk=10.0
