# Writes the ```cpp and ```cuda blocks of Markdown files into the current folder. A block that holds a definition which
# cannot stand inside a function becomes a file. The others become functions of fragments.cpp or fragments.cu.
# Each ```c and ```fortran block becomes a file.

FNR == 1 { page = FILENAME; sub(/.*\//, "", page); sub(/\.md$/, "", page) }

/^```(cpp|cuda)$/ {
  extension = $0 == "```cpp" ? "cpp" : "cu"
  includes = ""
  kernels = ""
  body = "#line " (FNR + 1) " \"" FILENAME "\"\n"
  is_file = 0
  ++count[page]
  next
}

/^```(c|fortran)$/ {
  extension = $0 == "```c" ? "c" : "f90"
  includes = kernels = body = ""
  is_file = 1
  ++count[page]
  next
}

extension == "" { next }

/^```$/ {
  if (is_file) {
    printf "%s%s%s", includes, kernels, body > (page "_" count[page] "." extension)
  } else {
    printf "#include \"docs_context.hpp\"\n%s%svoid block_%d() {\n%s}\n", includes, kernels, ++blocks, body \
      > ("fragments." extension)
  }
  extension = ""
  next
}

/^(int main|extern "C"|namespace tenon)/ { is_file = 1 }

# These are moved out of the function, and leave an empty line so that errors point into the page.
/^__global__/ { in_kernel = 1 }
/^#include/ { includes = includes $0 "\n"; $0 = "" }
in_kernel { kernels = kernels $0 "\n"; in_kernel = $0 !~ /^(__global__.*)?}$/; $0 = "" }

{ body = body $0 "\n" }
