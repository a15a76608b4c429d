#!/bin/sh
# Fetch what `pytest -m deploy tests/deploy` needs, into $DEPLOY_TOOLS. A second run fetches only what has changed.
# Run it as root on Debian 12, with micromamba on the PATH. Arguments go to `pip download`.
set -eu
cd "$(dirname "$0")/../.."
tools=${DEPLOY_TOOLS:-$HOME/.cache/trustfed-deploy}
mkdir -p "$tools/base"

packages="catatonit debootstrap iproute2 iptables nftables prometheus systemd"
# shellcheck disable=SC2086
dpkg -s $packages >/dev/null 2>&1 || { echo "First run: apt-get install $packages" >&2; exit 1; }

[ -x "$tools/conda/bin/etcd" ] || micromamba create -q -y -p "$tools/conda" -c conda-forge \
    podman=5.8 runc aardvark-dns netavark docker-compose kustomize kubernetes-client kubernetes-server etcd

# This stands in for the images that a registry would serve.
if [ ! -f "$tools/debian.tar" ]; then
    rm -rf "$tools/debian"
    debootstrap --variant=minbase bookworm "$tools/debian" >/dev/null
    rm -r "$tools/debian/usr/local"
    micromamba create -q -y -p "$tools/debian/usr/local" --relocate-prefix /usr/local -c conda-forge \
        "python=$(cat .python-version)"
    tar -C "$tools/debian" --exclude='./var/cache/apt/*' -cf "$tools/debian.partial" .
    mv "$tools/debian.partial" "$tools/debian.tar"
    rm -rf "$tools/debian"
fi

[ -d "$tools/python" ] || python3 -m venv "$tools/python"
"$tools/python/bin/pip" install -q 'grafana-foundation-sdk==1769699379!11.6.0'
# The tests have no route out, so the image and the two machines install from this folder.
"$tools/python/bin/pip" download -q -c constraints.txt -d "$tools/base/wheels" "$@" . hatchling
