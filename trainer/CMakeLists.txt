find_package(absl CONFIG REQUIRED GLOBAL)

# Each folder is a layer, listed after those that it uses. Only those under cntk/ know CNTK's Network.
foreach(layer data/formats config data/loader autodiff step learners distributed checkpoint
              cntk/modules cntk/builder cntk/ndl cntk/brainscript cntk/sgd cntk/functions cntk/operations c)
  add_subdirectory(${layer})
endforeach()
