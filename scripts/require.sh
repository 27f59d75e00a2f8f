#!/bin/sh
# Makes sure that the system packages of some groups are there: require.sh build test
# On Debian and its relatives it installs those that are missing; elsewhere it lists them. With --list, it only lists.
set -eu

# group, Debian package, and a command that succeeds once it is installed
requirements() {
    cat <<'TABLE'
build   gcc               command -v cc
build   libc6-dev         echo '#include <stdio.h>' | cc -E -
build   make              command -v make
build   cmake             command -v cmake
build   pkg-config        command -v pkg-config
build   libisl-dev        pkg-config --exists isl
build   libgmp-dev        echo '#include <gmp.h>' | cc -E -
build   libjansson-dev    pkg-config --exists jansson
build   libsqlite3-dev    pkg-config --exists sqlite3
build   libarchive-dev    pkg-config --exists libarchive
build   libelf-dev        pkg-config --exists libelf
build   nettle-dev        pkg-config --exists nettle
build   libprotobuf-c-dev pkg-config --exists libprotobuf-c
build   protobuf-c-compiler command -v protoc-gen-c
python  python3-venv      python3 -c 'import ensurepip'
test    libcmocka-dev     pkg-config --exists cmocka
test    libacl1-dev       pkg-config --exists libacl
test    libbz2-dev        echo '#include <bzlib.h>' | cc -E -
test    liblz4-dev        pkg-config --exists liblz4
test    liblzma-dev       pkg-config --exists liblzma
test    libxml2-dev       pkg-config --exists libxml-2.0
test    libzstd-dev       pkg-config --exists libzstd
test    libonnx-testdata  test -d /usr/share/libonnx-testdata
test    chromium          command -v chromium || ! grep -qx ID=debian /etc/os-release
test    ninja-build       command -v ninja
test    g++               command -v c++
test    clang             command -v clang
test    clang-format      command -v clang-format
test    clang-tidy        command -v clang-tidy
cross   gcc-arm-none-eabi             command -v arm-none-eabi-gcc
cross   libnewlib-arm-none-eabi       echo '#include <string.h>' | arm-none-eabi-gcc -E -
cross   gcc-riscv64-unknown-elf       command -v riscv64-unknown-elf-gcc
cross   picolibc-riscv64-unknown-elf  echo '#include <string.h>' | riscv64-unknown-elf-gcc --specs=picolibc.specs -E -
cross   clang-19                      command -v clang-19
cross   gcc-aarch64-linux-gnu         command -v aarch64-linux-gnu-gcc
cross   libc6-dev-arm64-cross         echo '#include <stdio.h>' | aarch64-linux-gnu-gcc -E -
cross   gcc-arm-linux-gnueabihf       command -v arm-linux-gnueabihf-gcc
cross   libc6-dev-armhf-cross         echo '#include <stdio.h>' | arm-linux-gnueabihf-gcc -E -
cross   qemu-system-arm               command -v qemu-system-arm
cross   qemu-system-misc              command -v qemu-system-riscv32
cross   qemu-user                     command -v qemu-riscv32
rtl     verilator         command -v verilator
rtl     g++               command -v c++
deb     dpkg-dev          command -v dpkg-shlibdeps
deb     file              command -v file
bench   clang             command -v clang
bench   time              env time --version
vision  python3-torchvision  dpkg-query --showformat='${Status}' --show python3-torchvision | grep 'ok installed'
TABLE
}

missing=$(requirements | while read -r group package check; do
    case " $* " in
    *" $group "*) sh -c "$check" >/dev/null 2>&1 </dev/null || printf ' %s' "$package" ;;
    esac
done)
[ -n "$missing" ] || exit 0
if [ "$1" = --list ]; then
    echo "${missing# }"
    exit 0
fi

if ! command -v apt-get >/dev/null; then
    echo "Please install your system's equivalents of these Debian packages, and try again:$missing" >&2
    exit 1
fi

sudo=
if [ "$(id -u)" -ne 0 ]; then
    sudo=sudo
    if ! command -v sudo >/dev/null; then
        echo "Please run this as root, and try again: apt-get install$missing" >&2
        exit 1
    fi
fi
echo "Installing with ${sudo:+sudo }apt-get:$missing"
$sudo apt-get update -qq
# shellcheck disable=SC2086 # one word for each package
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $missing
