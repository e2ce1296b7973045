# matfuse_add_kernels(<name> <set> <header> [BASE <set>] [LIKE <name>] [FLAGS ...]
#                     [WITH <arithmetic>...] [<arithmetic>_FLAGS ...])
# Compiles the kernel bodies over one vector header into the table mf_set_<set>. With BASE, the
# kernels that have no multiply-add of reals are that set's. WITH adds BYTE_QUADS, BYTE_MATRICES
# or BF16_PAIRS, which not every CPU has. With LIKE, only those are compiled, and the rest are
# another build's of the same set.
function(matfuse_add_kernels name set header)
  cmake_parse_arguments(PARSE_ARGV 3 given "" "BASE;LIKE"
    "FLAGS;WITH;BYTE_QUADS_FLAGS;BYTE_MATRICES_FLAGS;BF16_PAIRS_FLAGS")
  # Each part is a source file, an arithmetic and a size of word.
  set(parts table:REALS:32 families:REALS:32 families:REALS:64 elements:REALS:32 elements:REALS:64
    functions:REALS:32 online_softmax:REALS:32 dequantize:REALS:32 block_dots:I16_PAIRS:32
    scaled:REALS:32)
  if(NOT given_BASE)
    set(given_BASE ${set})
    list(APPEND parts convert:REALS:32 reductions:REALS:32 scale_search:REALS:32
      families:I16_PAIRS:32 families:INTEGERS:32 families:INTEGERS:64
      elements:INTEGERS:32 elements:INTEGERS:64)
  endif()
  if(given_LIKE)
    set(parts)
    get_property(others GLOBAL PROPERTY matfuse_objects_${given_LIKE})
    string(TOLOWER "${given_WITH}" replaced)
    list(JOIN replaced | replaced)
    list(FILTER others EXCLUDE REGEX ${replaced})
    set_property(GLOBAL PROPERTY matfuse_objects_${name} ${others})
  endif()
  foreach(arithmetic ${given_WITH})
    list(APPEND parts families:${arithmetic}:32)
    list(APPEND given_FLAGS -DSET_HAS_${arithmetic})
    if(arithmetic STREQUAL BF16_PAIRS)
      list(APPEND parts families:BF16_FMA:32 scaled:BF16_PAIRS:32)
    else()
      list(APPEND parts block_dots:${arithmetic}:32)
    endif()
  endforeach()

  set(dot_parts ${parts})
  list(FILTER dot_parts INCLUDE REGEX "^families:")
  list(TRANSFORM dot_parts REPLACE "^families" dots)

  foreach(part ${parts} ${dot_parts})
    string(REPLACE ":" ";" fields ${part})
    list(POP_FRONT fields file arithmetic bits)
    string(TOLOWER matfuse_${name}_${file}_${arithmetic}_${bits} target)
    add_library(${target} OBJECT ${matfuse_SOURCE_DIR}/src/kernels/${file}.c)
    target_link_libraries(${target} PRIVATE matfuse_private)
    target_compile_definitions(${target} PRIVATE MF_VECTOR_HEADER="${header}" MF_SET=${set}
      MF_BASE_SET=${given_BASE} ARITHMETIC=${arithmetic} MF_REAL_BITS=${bits})
    # Vectors are passed only between static functions, so their calling convention is no concern.
    # A stage or an activation that a switch leaves out would run no loop.
    # Allotting registers loop by loop, GCC spills the sums of a tile.
    target_compile_options(${target} PRIVATE -Wno-psabi -Werror=switch
      $<$<C_COMPILER_ID:GNU>:-fira-region=one> ${given_FLAGS} ${given_${arithmetic}_FLAGS})
    if(file STREQUAL dots)
      # Their tallest tile needs every one of AVX2's registers, and GCC would waste one on a copy.
      target_compile_options(${target} PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-tree-coalesce-vars>)
    endif()
    if(file MATCHES "block_dots|dequantize|^scaled")
      # GCC would reorder their steps, and make trees of chains, until they outgrew the registers.
      target_compile_options(${target} PRIVATE
        "$<$<C_COMPILER_ID:GNU>:-fno-tree-reassoc;-fno-tree-ter>")
    endif()
    if(arithmetic MATCHES ^BYTE_)
      # On Arm, GCC would move their loads ahead until they spilled the sums.
      target_compile_options(${target} PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
    endif()
    if(NOT given_BASE STREQUAL set AND file MATCHES "^(families|dots|scaled)$")
      target_compile_definitions(${target} PRIVATE KEEPS_LOOPS)
    endif()
    set_property(GLOBAL APPEND PROPERTY matfuse_objects_${name} $<TARGET_OBJECTS:${target}>)
  endforeach()
endfunction()

# matfuse_add_library(<name> SHARED|STATIC <kernels>...)
# Links the library with the given kernel sets.
function(matfuse_add_library name kind)
  add_library(${name} ${kind} $<TARGET_OBJECTS:matfuse_objects>)
  foreach(kernels ${ARGN})
    get_property(objects GLOBAL PROPERTY matfuse_objects_${kernels})
    target_sources(${name} PRIVATE ${objects})
  endforeach()
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${matfuse_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${name} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
endfunction()
