#!/bin/sh
# Makes FOLDER/python: Debian's Python for AArch64, run by qemu-user, with the wheels that Kernelbay needs.
# It runs on Debian or Ubuntu, needs no root, and changes nothing outside the folder.
#     tests/arm/prepare.sh FOLDER PYTHON_WITH_PIP
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
host_python=$2
checkout=$(cd "$(dirname "$0")/../.." && pwd)

# unpack ARCHITECTURE INSTALLED_PACKAGES PACKAGE...: those packages, and what they need beyond the installed ones.
unpack() {
    architecture=$1
    state=$folder/apt-$architecture
    options="-qq -o APT::Architecture=$architecture -o APT::Architectures=$architecture -o Dir::State::status=$2
        -o Dir::State::Lists=$state/lists -o Dir::Cache=$state -o Debug::NoLocking=1 -o APT::Sandbox::User=root"
    shift 2
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    apt-get $options update
    apt-get $options install --download-only --reinstall --no-install-recommends --yes "$@"
    for package in "$state"/archives/*.deb; do
        dpkg --extract "$package" "$folder/$architecture"
    done
    rm -r "$state"
}

host=$(dpkg --print-architecture)
unpack "$host" /var/lib/dpkg/status qemu-user
unpack arm64 /dev/null python3 libstdc++6 libgomp1
# Newer releases keep everything under /usr, and programs still name their loader by the old path.
[ -e "$folder/arm64/lib" ] || ln -s usr/lib "$folder/arm64/lib"

# Python's subprocesses come back through this script, since it poses as sys.executable.
cat > "$folder/python" <<SCRIPT
#!/bin/sh
export PYTHONHOME="$folder/arm64/usr" PYTHONEXECUTABLE="$folder/python"
export PYTHONPATH="$checkout/core:$checkout/plugins/cpu_ref:$checkout/plugins/numba_jit:$folder/site"
export LD_LIBRARY_PATH="$folder/$host/usr/lib/$(uname -m)-linux-gnu"
exec "$folder/$host/usr/bin/qemu-aarch64" -cpu "\${QEMU_CPU:-neoverse-n1}" -L "$folder/arm64" \\
    "$folder/arm64/usr/bin/python3" "\$@"
SCRIPT
chmod +x "$folder/python"

# Our own two wheels bring their entry points and their needs. The checkout's source comes before theirs.
version=$("$folder/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
rm -rf "$folder/wheels" "$folder/site"
pip="$host_python -m pip --quiet --disable-pip-version-check"
$pip wheel --no-deps --wheel-dir "$folder/wheels" "$checkout" "$checkout/plugins/numba_jit"
$pip install --target "$folder/site" --only-binary :all: --python-version "$version" \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    "$folder"/wheels/*.whl pytest
