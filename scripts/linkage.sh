# shellcheck shell=bash
# What a program is made of, read from its file: ldd cannot load one of another architecture.

# library_folder PROGRAM: where Debian keeps the libraries of its architecture.
library_folder() {
  case $(readelf --file-header "$1") in
    *X86-64*) echo /usr/lib/x86_64-linux-gnu ;;
    *AArch64*) echo /usr/lib/aarch64-linux-gnu ;;
    *) die "$1 is not a program for amd64 or arm64" ;;
  esac
}

# needed_by FILE: the names of the libraries that it asks for itself.
needed_by() { readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'; }

# loaded_by PROGRAM: the path of every library that is loaded with it.
loaded_by() {
  local folder name next files=("$1")
  local -A seen=()
  folder=$(library_folder "$1")
  for ((next = 0; next < ${#files[@]}; next++)); do
    for name in $(needed_by "${files[next]}"); do
      [[ ! -v seen[$name] ]] || continue
      [[ -e $folder/$name ]] || die "${files[next]} needs $name, which is not in $folder"
      seen[$name]=1
      files+=("$folder/$name")
      echo "$folder/$name"
    done
  done
}

# owners_of FILE...: the packages that hold them. Debian 12 still lists some under /lib.
owners_of() {
  dpkg-query --search "${@/#\/usr\/lib/*/lib}" | sed '/^diversion by /d; s/: .*//' | sort -u
}

# compiled_into PROGRAM: the packages whose headers gave it code, according to its line tables.
# A folder that several packages share, such as /usr/include, tells nothing.
compiled_into() {
  local folders
  mapfile -t folders < <(readelf --string-dump=.debug_line_str "$1" |
    grep -o ' /usr/.*include.*' | xargs -r realpath --canonicalize-missing --no-symlinks | sort -u)
  ((${#folders[@]})) || die "$1 has no line tables: give the program as it was built"
  dpkg-query --search "${folders[@]}" | sed '/,/d; s/: .*//' | sort -u
}
