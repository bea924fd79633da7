#!/usr/bin/env bash
# Puts the programs that the tests, the demo and the linter run into .tools/bin.
#
# Usage: hack/setup.sh GROUP...
#
#   cluster  etcd, kube-apiserver, kubectl
#   test     cluster, kube-controller-manager, prometheus, helm, coredns, xh
#   lint     golangci-lint
#   node     cluster, kube-controller-manager, kube-scheduler, kubelet, kube-proxy,
#            coredns, prometheus and, as root, Debian's container runtime, CNI plugins and firewall tools
#   all      all of them
#
# Downloads stay in a per-user cache and .tools/bin only links to them, so a
# second checkout costs nothing. Several runs at once are safe where flock exists.
set -euo pipefail

readonly kubernetes_version=1.34.3
readonly setup_envtest_version=0.25.3
readonly prometheus_version=2.34.0
readonly coredns_version=1.8.4
readonly helm_version=4.2.0
readonly xh_version=0.25.3
readonly golangci_lint_version=2.12.2
readonly debian_packages=(containerd runc busybox-static iptables nftables iproute2 conntrack containernetworking-plugins)

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
readonly root
readonly bin=$root/.tools/bin
readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/edgeproxy/tools

say() { echo "setup: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

have go || die "go is not on the PATH; install it or, under sudo, pass the PATH on: sudo env \"PATH=\$PATH\" make ..."
os=$(go env GOHOSTOS) arch=$(go env GOHOSTARCH)
readonly os arch

# cached ENTRY COMMAND... runs COMMAND with the folder $cache/ENTRY as its last
# argument, unless an earlier run filled that folder to the end.
cached() {
	local entry=$1 dir=$cache/$1
	shift
	[[ -e $dir/.complete ]] && return
	(
		if have flock; then flock 9; fi
		[[ -e $dir/.complete ]] && exit
		say "getting $entry"
		rm -rf "$dir"
		"$@" "$dir"
		touch "$dir/.complete"
	) 9>"$dir.lock"
}

# link NAME TARGET replaces the link in one step, as a test may be about to run it.
link() {
	[[ -x $2 ]] || die "$2 is missing; remove $cache and try again"
	[[ $(readlink "$bin/$1") == "$2" ]] && return
	ln -s "$2" "$bin/.$1.$$"
	mv -f "$bin/.$1.$$" "$bin/$1"
}

# The packages hold Go and Rust programs, which need nothing but the system's C runtime.
conda_create() { micromamba create --yes --quiet --no-deps --override-channels -c conda-forge "$1" -p "$2" >&2; }

go_install() { GOBIN=$2/bin go install "$1"; }

build_etcd() { go -C "$root/tools" build -o "$1/bin/etcd" go.etcd.io/etcd/server/v3; }

envtest_download() {
	local assets
	assets=$(go run "sigs.k8s.io/controller-runtime/tools/setup-envtest@v$setup_envtest_version" \
		use "${kubernetes_version%.*}.x" --bin-dir "$1" -p path)
	# setup-envtest leaves the folder read-only, and then only root could remove the cache.
	chmod u+w "$assets"
	ln -s "$assets" "$1/bin"
}

# download URL CHECKSUMS_URL FILE. The checksums are one alone, or a list with names.
download() {
	local sums sum
	if ! sums=$(curl -fsSL "$2") || ! curl -fsSL --create-dirs -o "$3" "$1"; then
		die "cannot download $1; install micromamba, or put the program in KUBEBUILDER_ASSETS"
	fi
	sum=$(sha256sum <"$3")
	[[ $sums == *"${sum%% *}"* ]] || die "$1 does not match its checksum; try again"
}

# release_download NAME DIR gets a program that envtest's bundle lacks from Kubernetes' own release.
release_download() {
	local url=https://dl.k8s.io/release/v$kubernetes_version/bin/$os/$arch/$1
	download "$url" "$url.sha256" "$2/bin/$1"
	chmod +x "$2/bin/$1"
}

# archive_download URL CHECKSUMS_URL DEPTH DIR unpacks programs that lie DEPTH folders deep.
archive_download() {
	download "$1" "$2" "$4/archive"
	mkdir "$4/bin"
	tar -xzf "$4/archive" -C "$4/bin" --strip-components "$3"
	rm "$4/archive"
}

prometheus_download() {
	local release=https://github.com/prometheus/prometheus/releases/download/v$prometheus_version
	archive_download "$release/prometheus-$prometheus_version.$os-$arch.tar.gz" "$release/sha256sums.txt" 1 "$1"
}

# xh's releases have no checksums, and name machines as Rust does.
xh_download() {
	local cpu=${arch/amd64/x86_64} system=${os/linux/unknown-linux-musl}
	local url=https://github.com/ducaale/xh/releases/download/v$xh_version/xh-v$xh_version-${cpu/arm64/aarch64}-${system/darwin/apple-darwin}.tar.gz
	mkdir -p "$1/bin"
	curl -fsSL "$url" | tar -xzf - -C "$1/bin" --strip-components 1 || die "cannot download $url; install micromamba or xh"
}

coredns_download() {
	local url=https://github.com/coredns/coredns/releases/download/v$coredns_version/coredns_${coredns_version}_${os}_$arch.tgz
	archive_download "$url" "$url.sha256" 0 "$1"
}

# from NAME ENTRY COMMAND... links the program NAME of a cache entry.
from() {
	local name=$1
	shift
	cached "$@"
	link "$name" "$cache/$1/bin/$name"
}

from_conda() { from "$1" "$2-$3" conda_create "$2=$3"; }

# from_kubernetes NAME CONDA_PACKAGE
from_kubernetes() {
	if have micromamba; then
		from_conda "$1" "$2" "$kubernetes_version"
	elif [[ $1 == kube-apiserver || $1 == kubectl ]]; then
		from "$1" "envtest-$kubernetes_version" envtest_download
	else
		from "$1" "$1-$kubernetes_version" release_download "$1"
	fi
}

# from_conda_or_go NAME CONDA_PACKAGE GO_PACKAGE VERSION
from_conda_or_go() {
	if have micromamba; then
		from_conda "$1" "$2" "$4"
	else
		from "$1" "$1-$4-go" go_install "$3@v$4"
	fi
}

program() {
	if [[ -n ${KUBEBUILDER_ASSETS:-} && -x $KUBEBUILDER_ASSETS/$1 ]]; then
		link "$1" "$(cd "$KUBEBUILDER_ASSETS" && pwd)/$1"
		return
	fi
	case $1 in
	# conda-forge's etcd is too old for streaming lists. tools/go.mod pins this one.
	etcd) from etcd "etcd-$(awk '$1 == "go.etcd.io/etcd/server/v3" { print $2 }' "$root/tools/go.mod")" build_etcd ;;
	kube-apiserver | kube-controller-manager | kube-scheduler) from_kubernetes "$1" kubernetes-server ;;
	kubelet | kube-proxy) from_kubernetes "$1" kubernetes-node ;;
	kubectl) from_kubernetes "$1" kubernetes-client ;;
	helm) from_conda_or_go helm kubernetes-helm helm.sh/helm/v4/cmd/helm "$helm_version" ;;
	golangci-lint) from_conda_or_go golangci-lint golangci-lint github.com/golangci/golangci-lint/v2/cmd/golangci-lint "$golangci_lint_version" ;;
	coredns)
		if have micromamba; then
			from_conda coredns coredns "$coredns_version"
		else
			from coredns "coredns-$coredns_version-release" coredns_download
		fi
		;;
	prometheus)
		if have micromamba; then
			from_conda prometheus prometheus "$prometheus_version"
		elif have prometheus; then
			link prometheus "$(command -v prometheus)"
		else
			from prometheus "prometheus-$prometheus_version-release" prometheus_download
		fi
		;;
	xh)
		if have micromamba; then
			from_conda xh xh "$xh_version"
		elif have xh; then
			link xh "$(command -v xh)"
		else
			from xh "xh-$xh_version-release" xh_download
		fi
		;;
	esac
}

system_packages() {
	local missing=() package
	if ! have dpkg-query; then
		say "this is not Debian; the node tests need its equivalents of: ${debian_packages[*]}"
		return
	fi
	for package in "${debian_packages[@]}"; do
		# Docker's own containerd package conflicts with Debian's, and serves as well.
		if [[ $package == containerd || $package == runc ]] && have "$package"; then continue; fi
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	if ((EUID != 0)); then
		say "the node tests also need, as root: apt-get install ${missing[*]}"
		return
	fi
	say "installing ${missing[*]}"
	(
		if have flock; then flock 9; fi
		apt-get update -qq
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
	) 9>"$cache/apt.lock" >&2
}

group() {
	local name
	case $1 in
	cluster) for name in kube-apiserver kubectl etcd; do program "$name"; done ;;
	test) group cluster; for name in kube-controller-manager prometheus helm coredns xh; do program "$name"; done ;;
	lint) program golangci-lint ;;
	node) group cluster; for name in kube-controller-manager kube-scheduler kubelet kube-proxy coredns prometheus; do program "$name"; done; system_packages ;;
	all) for name in test lint node; do group "$name"; done ;;
	*) die "unknown group '$1'; the groups are cluster, test, lint, node and all" ;;
	esac
}

(($#)) || die "usage: hack/setup.sh cluster|test|lint|node|all ..."
mkdir -p "$bin" "$cache"
for wanted in "$@"; do group "$wanted"; done
